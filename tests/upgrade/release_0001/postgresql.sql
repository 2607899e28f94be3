SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.audit_log (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    actor text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    job text COLLATE pg_catalog."C",
    run_id text COLLATE pg_catalog."C",
    record_id bytea,
    note text
);
CREATE SEQUENCE public.audit_log_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.audit_log_id_seq OWNED BY public.audit_log.id;
CREATE TABLE public.bad_records (
    id bytea NOT NULL,
    dataset_id bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    record_key json NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    errors json NOT NULL,
    first_seen_at timestamp with time zone NOT NULL,
    last_seen_at timestamp with time zone NOT NULL,
    times_seen bigint NOT NULL,
    last_run_id text NOT NULL COLLATE pg_catalog."C",
    last_event_id text NOT NULL COLLATE pg_catalog."C",
    resolved_at timestamp with time zone
);
CREATE TABLE public.dataset_checks (
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    dataset text NOT NULL COLLATE pg_catalog."C",
    checked_from timestamp with time zone NOT NULL
);
CREATE TABLE public.datasets (
    id bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    open bigint DEFAULT '0'::bigint NOT NULL,
    resolved bigint DEFAULT '0'::bigint NOT NULL,
    ignored bigint DEFAULT '0'::bigint NOT NULL,
    checked_through timestamp with time zone,
    last_resolution_at timestamp with time zone
);
CREATE TABLE public.dead_letter_totals (
    reason text NOT NULL COLLATE pg_catalog."C",
    seen bigint DEFAULT '0'::bigint NOT NULL,
    waiting bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.dead_letters (
    id bigint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    key bytea,
    value bytea,
    headers json NOT NULL,
    reason text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL,
    received_at timestamp with time zone NOT NULL
);
CREATE SEQUENCE public.dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dead_letters_id_seq OWNED BY public.dead_letters.id;
CREATE TABLE public.dead_letters_seen (
    digest bytea NOT NULL
);
CREATE TABLE public.erasures (
    id bytea NOT NULL,
    erased_at timestamp with time zone NOT NULL
);
CREATE TABLE public.etl_ledger_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.heartbeats (
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    events json NOT NULL
);
CREATE TABLE public.job_codes (
    job text NOT NULL COLLATE pg_catalog."C",
    code text NOT NULL COLLATE pg_catalog."C",
    first_seen_at timestamp with time zone NOT NULL
);
CREATE TABLE public.job_control (
    id bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    batch_id text COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    parent_job text COLLATE pg_catalog."C",
    parent_run_id text COLLATE pg_catalog."C",
    last_step text COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    status_code bigint,
    message text,
    sql_state text,
    stack_trace text,
    attempts integer NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone,
    rows_read bigint,
    rows_written bigint,
    rows_rejected bigint,
    rows_filtered bigint,
    last_event_at timestamp with time zone NOT NULL,
    settled_from timestamp with time zone,
    starts bigint DEFAULT '0'::bigint NOT NULL,
    log_url text,
    rejects_stored bigint DEFAULT '0'::bigint NOT NULL,
    flagged_stored bigint DEFAULT '0'::bigint NOT NULL,
    attempt_since timestamp with time zone,
    attempt_until timestamp with time zone,
    first_event_at timestamp with time zone NOT NULL,
    status_received_at timestamp with time zone,
    lost_after timestamp with time zone,
    succeeded_at timestamp with time zone,
    acknowledged_at timestamp with time zone,
    acknowledged_by text,
    acknowledged_note text,
    declared json NOT NULL,
    ends_counted json NOT NULL,
    most_rows_read bigint DEFAULT '0'::bigint NOT NULL
);
CREATE SEQUENCE public.job_control_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.job_control_id_seq OWNED BY public.job_control.id;
CREATE TABLE public.job_events (
    id bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    batch_id text COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    occurred_at timestamp with time zone NOT NULL,
    received_at timestamp with time zone NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    parent_job text COLLATE pg_catalog."C",
    parent_run_id text COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    checked_dataset text COLLATE pg_catalog."C",
    status_code bigint,
    rows_read bigint,
    rows_written bigint,
    rows_rejected bigint,
    rows_filtered bigint,
    max_rejects bigint,
    message text,
    sql_state text,
    stack_trace text,
    log_url text,
    schedule text,
    silence_limit_seconds integer,
    max_reject_ratio double precision,
    attributes json NOT NULL,
    original bytea
);
CREATE SEQUENCE public.job_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.job_events_id_seq OWNED BY public.job_events.id;
CREATE TABLE public.job_steps (
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    status_code bigint,
    message text,
    sql_state text,
    stack_trace text,
    attempts integer NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone,
    rows_read bigint,
    rows_written bigint,
    rows_rejected bigint,
    rows_filtered bigint,
    last_event_at timestamp with time zone NOT NULL,
    settled_from timestamp with time zone,
    starts bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.jobs (
    job text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    schedule text,
    schedule_error text,
    max_reject_ratio double precision,
    max_rejects bigint,
    declared json NOT NULL,
    last_run bigint,
    last_started_at timestamp with time zone,
    due_at timestamp with time zone,
    last_success_at timestamp with time zone,
    last_failure_at timestamp with time zone,
    first_ended_at timestamp with time zone,
    retired_at timestamp with time zone,
    rows_read bigint DEFAULT '0'::bigint NOT NULL,
    runs_succeeded bigint DEFAULT '0'::bigint NOT NULL,
    runs_failed bigint DEFAULT '0'::bigint NOT NULL,
    runs_aborted bigint DEFAULT '0'::bigint NOT NULL,
    runs_skipped bigint DEFAULT '0'::bigint NOT NULL,
    runs_lost bigint DEFAULT '0'::bigint NOT NULL,
    overflow boolean NOT NULL
);
CREATE TABLE public.kafka_offsets (
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    topic_id text COLLATE pg_catalog."C",
    next_offset bigint,
    read_through timestamp with time zone,
    expired bigint DEFAULT '0'::bigint NOT NULL,
    expired_at timestamp with time zone
);
CREATE TABLE public.rejects (
    id bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    batch_id text COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    occurred_at timestamp with time zone NOT NULL,
    received_at timestamp with time zone NOT NULL,
    transformation text COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    source_position text COLLATE pg_catalog."C",
    record_key json NOT NULL,
    record json,
    raw bytea,
    error_count integer NOT NULL,
    errors json NOT NULL,
    disposition text NOT NULL COLLATE pg_catalog."C",
    truncated boolean NOT NULL,
    attributes json NOT NULL,
    original bytea,
    key_hash bigint,
    group_id bytea NOT NULL
);
CREATE VIEW public.kff_rejects AS
 SELECT ( SELECT string_agg(COALESCE(json_each_text.value, ''::text), ','::text ORDER BY json_each_text.ordinality) AS string_agg
           FROM json_each_text(r.record_key) WITH ORDINALITY json_each_text(key, value, ordinality)) AS id,
    ( SELECT string_agg(COALESCE(json_each_text.value, ''::text), ','::text ORDER BY json_each_text.ordinality) AS string_agg
           FROM json_each_text(r.record) WITH ORDINALITY json_each_text(key, value, ordinality)
          WHERE ((r.record_key -> json_each_text.key) IS NULL)) AS value,
    r.batch_id,
    r.transformation AS transname,
    r.job AS jobname,
    r.step AS stepname,
    r.error_count,
    ( SELECT string_agg(COALESCE((json_array_elements.value ->> 'message'::text), ''::text), ','::text ORDER BY json_array_elements.ordinality) AS string_agg
           FROM json_array_elements(r.errors) WITH ORDINALITY json_array_elements(value, ordinality)) AS error_descriptions,
    ( SELECT string_agg(COALESCE((json_array_elements.value ->> 'field'::text), ''::text), ','::text ORDER BY json_array_elements.ordinality) AS string_agg
           FROM json_array_elements(r.errors) WITH ORDINALITY json_array_elements(value, ordinality)) AS error_fields,
    ( SELECT string_agg(COALESCE((json_array_elements.value ->> 'code'::text), ''::text), ','::text ORDER BY json_array_elements.ordinality) AS string_agg
           FROM json_array_elements(r.errors) WITH ORDINALITY json_array_elements(value, ordinality)) AS error_codes,
    r.occurred_at AS logdate
   FROM public.rejects r
  WHERE (r.disposition <> 'FLAGGED'::text);
COMMENT ON VIEW public.kff_rejects IS 'etl-ledger view 13347f806d8741167343d4c670435866';
CREATE TABLE public.purges (
    cut_off timestamp with time zone NOT NULL
);
CREATE TABLE public.reject_causes (
    group_id bytea NOT NULL,
    "position" integer NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    dataset text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    code text COLLATE pg_catalog."C",
    field text COLLATE pg_catalog."C",
    disposition text NOT NULL COLLATE pg_catalog."C",
    rejects bigint DEFAULT '0'::bigint NOT NULL,
    first_at timestamp with time zone NOT NULL,
    last_at timestamp with time zone NOT NULL
);
CREATE TABLE public.reject_counts (
    id bytea NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    code text COLLATE pg_catalog."C",
    disposition text NOT NULL COLLATE pg_catalog."C",
    rejects bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.reject_series (
    job text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    code text NOT NULL COLLATE pg_catalog."C",
    disposition text NOT NULL COLLATE pg_catalog."C",
    rejects bigint DEFAULT '0'::bigint NOT NULL
);
CREATE SEQUENCE public.rejects_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.rejects_id_seq OWNED BY public.rejects.id;
CREATE TABLE public.resolutions (
    id bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    batch_id text COLLATE pg_catalog."C",
    step text COLLATE pg_catalog."C",
    occurred_at timestamp with time zone NOT NULL,
    received_at timestamp with time zone NOT NULL,
    dataset text COLLATE pg_catalog."C",
    record_key json NOT NULL,
    key_hash bigint
);
CREATE SEQUENCE public.resolutions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.resolutions_id_seq OWNED BY public.resolutions.id;
ALTER TABLE ONLY public.audit_log ALTER COLUMN id SET DEFAULT nextval('public.audit_log_id_seq'::regclass);
ALTER TABLE ONLY public.dead_letters ALTER COLUMN id SET DEFAULT nextval('public.dead_letters_id_seq'::regclass);
ALTER TABLE ONLY public.job_control ALTER COLUMN id SET DEFAULT nextval('public.job_control_id_seq'::regclass);
ALTER TABLE ONLY public.job_events ALTER COLUMN id SET DEFAULT nextval('public.job_events_id_seq'::regclass);
ALTER TABLE ONLY public.rejects ALTER COLUMN id SET DEFAULT nextval('public.rejects_id_seq'::regclass);
ALTER TABLE ONLY public.resolutions ALTER COLUMN id SET DEFAULT nextval('public.resolutions_id_seq'::regclass);
INSERT INTO public.audit_log VALUES (1, '2026-12-31 14:42:22.720197+05:30', 'steward', 'discard', NULL, NULL, NULL, 'dead letters 1');
INSERT INTO public.audit_log VALUES (2, '2026-12-31 14:42:22.737835+05:30', 'steward', 'acknowledge', 'orders', 'r1', NULL, 'known');
INSERT INTO public.audit_log VALUES (3, '2026-12-31 14:42:22.750352+05:30', 'steward', 'retire', 'retired', NULL, NULL, NULL);
INSERT INTO public.audit_log VALUES (4, '2026-12-31 14:42:22.78018+05:30', 'steward', 'ignore', 'orders', NULL, '\x8bf85ec6d5b95d0fc30c927e43799774', 'a test');
INSERT INTO public.audit_log VALUES (5, '2026-12-31 14:42:22.796418+05:30', 'steward', 'resolve', 'orders', NULL, '\xcd448f3a1612af9a2cb42f4ccd43ffcb', 'mended');
INSERT INTO public.audit_log VALUES (6, '2026-12-31 14:42:22.865697+05:30', 'steward', 'erase', NULL, NULL, NULL, '1 rejects, 0 resolutions, 1 bad_records, 0 run_messages, 0 dead_letters');
INSERT INTO public.bad_records VALUES ('\x9549100d870f9caffb11678dfd3fcd0e', 2385578159142386310, 'orders', 'purged', NULL, '{"id":"7.00"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-01 05:30:01+05:30', '2026-06-01 05:30:01+05:30', 1, 'purged', 'e1', NULL);
INSERT INTO public.bad_records VALUES ('\xd31602fcd971be12af32b69f3478272c', 558332873249129963, 'orders', 'decimal', NULL, '{"id":"42"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:05+05:30', '2026-06-11 05:30:05+05:30', 1, 'r1', 'e5', NULL);
INSERT INTO public.bad_records VALUES ('\xec2a643669c5fa3f72465ada54f2b046', -4164073163389488482, 'orders', 'fraction', NULL, '{"price":"9.50"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:06+05:30', '2026-06-11 05:30:06+05:30', 1, 'r1', 'e6', NULL);
INSERT INTO public.bad_records VALUES ('\x21b5acdf4e30c97a7a0d73a50954c63e', 7109189327444745746, 'orders', 'text', NULL, '{"version":"1.10"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:07+05:30', '2026-06-11 05:30:07+05:30', 1, 'r1', 'e7', NULL);
INSERT INTO public.bad_records VALUES ('\xcefd0ab08cc7778602cb05ba2e1cabd7', 7109189327444745746, 'orders', 'text', NULL, '{"version":"2.0"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:08+05:30', '2026-06-11 05:30:08+05:30', 1, 'r1', 'e8', NULL);
INSERT INTO public.bad_records VALUES ('\xf501dc0951da151e01aadce6a4042d43', 4364643092638528611, 'orders', 'posted', NULL, '{"id":"43.0"}', 'open', '[]', '2026-06-11 05:30:09+05:30', '2026-06-11 05:30:09+05:30', 1, 'r1', 'e9', NULL);
INSERT INTO public.bad_records VALUES ('\x3342fcd0136809dd714263fe4fbf6f76', 8781181990923688665, 'orders', 'csv', NULL, '{"id":"44.0"}', 'open', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:10+05:30', '2026-06-11 05:30:10+05:30', 1, 'r1', '0123456789abcdef-2', NULL);
INSERT INTO public.bad_records VALUES ('\x8bf85ec6d5b95d0fc30c927e43799774', 558332873249129963, 'orders', 'decimal', NULL, '{"id":"42.00"}', 'ignored', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:04+05:30', '2026-06-11 05:30:04+05:30', 1, 'r1', 'e4', NULL);
INSERT INTO public.bad_records VALUES ('\xcd448f3a1612af9a2cb42f4ccd43ffcb', 1611715317126611955, 'orders', 'long', 's3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv', '{"id":"5"}', 'resolved', '[{"code":"BAD","field":"amount","message":"it is wrong"}]', '2026-06-11 05:30:12+05:30', '2026-06-11 05:30:12+05:30', 1, 'r1', 'e12', '2026-12-31 14:42:22.794815+05:30');
INSERT INTO public.datasets VALUES (-4164073163389488482, 'orders', 'fraction', 1, 0, 0, NULL, NULL);
INSERT INTO public.datasets VALUES (2385578159142386310, 'orders', 'purged', 1, 0, 0, NULL, NULL);
INSERT INTO public.datasets VALUES (4364643092638528611, 'orders', 'posted', 1, 0, 0, NULL, NULL);
INSERT INTO public.datasets VALUES (7109189327444745746, 'orders', 'text', 2, 0, 0, NULL, NULL);
INSERT INTO public.datasets VALUES (8781181990923688665, 'orders', 'csv', 1, 0, 0, NULL, NULL);
INSERT INTO public.datasets VALUES (558332873249129963, 'orders', 'decimal', 1, 0, 1, NULL, NULL);
INSERT INTO public.datasets VALUES (1611715317126611955, 'orders', 'long', 0, 1, 0, NULL, '2026-06-11 05:30:13+05:30');
INSERT INTO public.datasets VALUES (-7595825850616914775, 'orders', 'erased', 0, 0, 0, NULL, NULL);
INSERT INTO public.dead_letter_totals VALUES ('undecodable', 2, 1);
INSERT INTO public.dead_letters VALUES (2, 'etl.rejects', 0, 1, NULL, '\x676172626167652031', '[]', 'undecodable', 'no', '2026-12-31 14:42:22.694699+05:30');
INSERT INTO public.dead_letters_seen VALUES ('\x6c9f974ca88dcb9f510f327cdc9e3f46');
INSERT INTO public.dead_letters_seen VALUES ('\x7a5b8a4a414451f184c2681a1c809cdd');
INSERT INTO public.erasures VALUES ('\x0eb9d0ec73b2fa5602b1a522b5c5b7bb', '2026-12-31 14:42:22.80495+05:30');
INSERT INTO public.etl_ledger_version VALUES ('0001');
INSERT INTO public.job_codes VALUES ('orders', 'BAD', '2026-06-01 05:30:01+05:30');
INSERT INTO public.job_control VALUES (3, 'retired', 'r1', NULL, NULL, NULL, NULL, NULL, 'SUCCEEDED', NULL, NULL, NULL, NULL, 1, NULL, '2026-06-11 05:30:16+05:30', NULL, NULL, NULL, NULL, '2026-06-11 05:30:16+05:30', NULL, 0, NULL, 0, 0, NULL, NULL, '2026-06-11 05:30:16+05:30', '2026-12-31 14:42:22.480046+05:30', '2026-06-12 05:30:16+05:30', '2026-06-11 05:30:16+05:30', NULL, NULL, NULL, '{}', '["SUCCEEDED"]', 0);
INSERT INTO public.job_control VALUES (1, 'orders', 'purged', NULL, 'sales', NULL, NULL, NULL, 'FAILED', NULL, 'long ago', NULL, NULL, 1, '2026-06-01 05:30:00+05:30', '2026-06-01 05:30:02+05:30', NULL, NULL, NULL, NULL, '2026-06-01 05:30:02+05:30', NULL, 1, NULL, 1, 0, NULL, NULL, '2026-06-01 05:30:00+05:30', '2026-12-31 14:42:22.480046+05:30', '2026-06-02 05:30:02+05:30', NULL, NULL, NULL, NULL, '{}', '["FAILED"]', 0);
INSERT INTO public.job_control VALUES (2, 'orders', 'r1', NULL, 'sales', NULL, NULL, 'load', 'FAILED', NULL, 'it broke', NULL, NULL, 1, '2026-06-11 05:30:03+05:30', '2026-06-11 05:30:15+05:30', 100, NULL, NULL, NULL, '2026-06-11 05:30:15+05:30', NULL, 1, NULL, 9, 0, NULL, NULL, '2026-06-11 05:30:03+05:30', '2026-12-31 14:42:22.480046+05:30', '2026-06-12 05:30:15+05:30', NULL, '2026-12-31 14:42:22.7313+05:30', 'steward', 'known', '{"owner":["2026-06-11T00:00:03.000000+00:00 e3","sales"]}', '["FAILED"]', 100);
INSERT INTO public.job_events VALUES (3, 'e3', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:03+05:30', '2026-12-31 14:42:22.480046+05:30', 'STARTED', NULL, NULL, 'sales', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '0 2 * * *', NULL, NULL, '{}', NULL);
INSERT INTO public.job_events VALUES (4, 'e14', 'orders', 'r1', NULL, 'load', '2026-06-11 05:30:14+05:30', '2026-12-31 14:42:22.480046+05:30', 'FAILED', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'it broke', '23505', NULL, NULL, NULL, NULL, NULL, '{}', NULL);
INSERT INTO public.job_events VALUES (5, 'e15', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:15+05:30', '2026-12-31 14:42:22.480046+05:30', 'FAILED', NULL, NULL, NULL, NULL, NULL, 100, NULL, NULL, NULL, NULL, 'it broke', NULL, NULL, NULL, NULL, NULL, NULL, '{}', NULL);
INSERT INTO public.job_events VALUES (6, 'e16', 'retired', 'r1', NULL, NULL, '2026-06-11 05:30:16+05:30', '2026-12-31 14:42:22.480046+05:30', 'SUCCEEDED', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{}', NULL);
INSERT INTO public.job_steps VALUES ('orders', 'r1', 'load', 'FAILED', NULL, 'it broke', '23505', NULL, 1, NULL, '2026-06-11 05:30:14+05:30', NULL, NULL, NULL, NULL, '2026-06-11 05:30:14+05:30', NULL, 0);
INSERT INTO public.jobs VALUES ('orders', 'sales', '0 2 * * *', NULL, NULL, NULL, '{"owner":["2026-06-11T00:00:03.000000+00:00 e3","sales"],"schedule":["2026-06-11T00:00:03.000000+00:00 e3","0 2 * * *"]}', 2, '2026-06-11 05:30:03+05:30', '2026-06-11 07:30:00+05:30', NULL, '2026-06-11 05:30:15+05:30', '2026-06-01 05:30:02+05:30', NULL, 100, 0, 2, 0, 0, 0, false);
INSERT INTO public.jobs VALUES ('retired', NULL, NULL, NULL, NULL, NULL, '{}', 3, '2026-06-11 05:30:16+05:30', NULL, '2026-06-11 05:30:16+05:30', NULL, '2026-06-11 05:30:16+05:30', '2026-12-31 14:42:22.748283+05:30', 0, 1, 0, 0, 0, 0, false);
INSERT INTO public.purges VALUES ('2026-06-06 05:30:00+05:30');
INSERT INTO public.reject_causes VALUES ('\x299c9f7e0422d1ae7673d5c500358cf2', 0, 'orders', 'r1', NULL, 'decimal', NULL, 'BAD', 'amount', 'REJECTED', 2, '2026-06-11 05:30:04+05:30', '2026-06-11 05:30:05+05:30');
INSERT INTO public.reject_causes VALUES ('\x3e03f6cd6060c426580df8808bf44d81', 0, 'orders', 'r1', NULL, 'csv', NULL, 'BAD', 'amount', 'REJECTED', 1, '2026-06-11 05:30:10+05:30', '2026-06-11 05:30:10+05:30');
INSERT INTO public.reject_causes VALUES ('\x3ed4bc2d9889d624ce82cae302550c28', 0, 'orders', 'r1', NULL, 'text', NULL, 'BAD', 'amount', 'REJECTED', 2, '2026-06-11 05:30:07+05:30', '2026-06-11 05:30:08+05:30');
INSERT INTO public.reject_causes VALUES ('\x5cb810ccfbc62f9c2bb83b0c7197fba3', 0, 'orders', 'r1', NULL, 'fraction', NULL, 'BAD', 'amount', 'REJECTED', 1, '2026-06-11 05:30:06+05:30', '2026-06-11 05:30:06+05:30');
INSERT INTO public.reject_causes VALUES ('\x8f65b1f247218afbef86dc3bdfe8e7f3', 0, 'orders', 'r1', NULL, 'posted', NULL, NULL, NULL, 'REJECTED', 1, '2026-06-11 05:30:09+05:30', '2026-06-11 05:30:09+05:30');
INSERT INTO public.reject_causes VALUES ('\x96c1ba28ed11460d8fc8d93bd29d56ab', 0, 'orders', 'r1', NULL, 'erased', NULL, 'BAD', 'amount', 'REJECTED', 1, '2026-06-11 05:30:11+05:30', '2026-06-11 05:30:11+05:30');
INSERT INTO public.reject_causes VALUES ('\x9e53ff1c0376df460d0c9b1f8b6fde48', 0, 'orders', 'purged', NULL, 'purged', NULL, 'BAD', 'amount', 'REJECTED', 1, '2026-06-01 05:30:01+05:30', '2026-06-01 05:30:01+05:30');
INSERT INTO public.reject_causes VALUES ('\xcfe4ca6be26c1bda5f70f0a4f9cc9092', 0, 'orders', 'r1', NULL, 'long', 's3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv', 'BAD', 'amount', 'REJECTED', 1, '2026-06-11 05:30:12+05:30', '2026-06-11 05:30:12+05:30');
INSERT INTO public.reject_counts VALUES ('\x296d055464e638dab2a50cf2057d1bca', 'orders', 'r1', NULL, 'BAD', 'REJECTED', 8);
INSERT INTO public.reject_counts VALUES ('\x5150e85b37694843e58615fc8ee0e045', 'orders', 'purged', NULL, 'BAD', 'REJECTED', 1);
INSERT INTO public.reject_counts VALUES ('\x911b426db2e92c1230bb5ad72f8b29cf', 'orders', 'r1', NULL, NULL, 'REJECTED', 1);
INSERT INTO public.reject_series VALUES ('orders', '', '', 'REJECTED', 1);
INSERT INTO public.reject_series VALUES ('orders', '', 'BAD', 'REJECTED', 9);
INSERT INTO public.rejects VALUES (2, 'e4', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:04+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'decimal', NULL, NULL, '{"id":"42.00"}', '{"id":42.00,"name":"Zoë"}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, 8820131059269817908, '\x299c9f7e0422d1ae7673d5c500358cf2');
INSERT INTO public.rejects VALUES (3, 'e5', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:05+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'decimal', NULL, NULL, '{"id":"42"}', '{"id":42}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -9061063717420629919, '\x299c9f7e0422d1ae7673d5c500358cf2');
INSERT INTO public.rejects VALUES (4, 'e6', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:06+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'fraction', NULL, NULL, '{"price":"9.50"}', '{"price":9.50}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -6988019673317954449, '\x5cb810ccfbc62f9c2bb83b0c7197fba3');
INSERT INTO public.rejects VALUES (5, 'e7', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:07+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'text', NULL, NULL, '{"version":"1.10"}', '{"version":"1.10"}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -8773583338912477324, '\x3ed4bc2d9889d624ce82cae302550c28');
INSERT INTO public.rejects VALUES (6, 'e8', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:08+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'text', NULL, NULL, '{"version":"2.0"}', '{"version":"2.0"}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -2277214638758369094, '\x3ed4bc2d9889d624ce82cae302550c28');
INSERT INTO public.rejects VALUES (7, 'e9', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:09+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'posted', NULL, NULL, '{"id":"43.0"}', NULL, NULL, 0, '[]', 'REJECTED', false, '{}', NULL, -8568975865734488223, '\x8f65b1f247218afbef86dc3bdfe8e7f3');
INSERT INTO public.rejects VALUES (8, '0123456789abcdef-2', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:10+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'csv', NULL, NULL, '{"id":"44.0"}', '{"id":"44.0"}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -6898754552998703222, '\x3e03f6cd6060c426580df8808bf44d81');
INSERT INTO public.rejects VALUES (10, 'e12', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:12+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'long', 's3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv', NULL, '{"id":"5"}', '{"id":5}', NULL, 1, '[{"code":"BAD","field":"amount","message":"it is wrong"}]', 'REJECTED', false, '{}', NULL, -4487431582194740028, '\xcfe4ca6be26c1bda5f70f0a4f9cc9092');
INSERT INTO public.rejects VALUES (9, 'e11', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:11+05:30', '2026-12-31 14:42:22.480046+05:30', NULL, 'erased', NULL, NULL, '{}', NULL, NULL, 1, '[{"code":"BAD","field":"amount","message":null}]', 'REJECTED', false, '{"erased":"true"}', NULL, NULL, '\x96c1ba28ed11460d8fc8d93bd29d56ab');
INSERT INTO public.resolutions VALUES (1, 'e13', 'orders', 'r1', NULL, NULL, '2026-06-11 05:30:13+05:30', '2026-12-31 14:42:22.480046+05:30', 'long', '{"id":"6"}', -6708077722071502791);
SELECT pg_catalog.setval('public.audit_log_id_seq', 6, true);
SELECT pg_catalog.setval('public.dead_letters_id_seq', 2, true);
SELECT pg_catalog.setval('public.job_control_id_seq', 3, true);
SELECT pg_catalog.setval('public.job_events_id_seq', 6, true);
SELECT pg_catalog.setval('public.rejects_id_seq', 10, true);
SELECT pg_catalog.setval('public.resolutions_id_seq', 1, true);
ALTER TABLE ONLY public.audit_log
    ADD CONSTRAINT audit_log_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.bad_records
    ADD CONSTRAINT bad_records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dataset_checks
    ADD CONSTRAINT dataset_checks_pkey PRIMARY KEY (job, run_id, dataset);
ALTER TABLE ONLY public.datasets
    ADD CONSTRAINT datasets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dead_letter_totals
    ADD CONSTRAINT dead_letter_totals_pkey PRIMARY KEY (reason);
ALTER TABLE ONLY public.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dead_letters_seen
    ADD CONSTRAINT dead_letters_seen_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.erasures
    ADD CONSTRAINT erasures_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.etl_ledger_version
    ADD CONSTRAINT etl_ledger_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (job, run_id, step);
ALTER TABLE ONLY public.job_codes
    ADD CONSTRAINT job_codes_pkey PRIMARY KEY (job, code);
ALTER TABLE ONLY public.job_control
    ADD CONSTRAINT job_control_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.job_events
    ADD CONSTRAINT job_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.job_steps
    ADD CONSTRAINT job_steps_pkey PRIMARY KEY (job, run_id, step);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.kafka_offsets
    ADD CONSTRAINT kafka_offsets_pkey PRIMARY KEY (topic, kafka_partition);
ALTER TABLE ONLY public.purges
    ADD CONSTRAINT purges_pkey PRIMARY KEY (cut_off);
ALTER TABLE ONLY public.reject_causes
    ADD CONSTRAINT reject_causes_pkey PRIMARY KEY (group_id, "position");
ALTER TABLE ONLY public.reject_counts
    ADD CONSTRAINT reject_counts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.reject_series
    ADD CONSTRAINT reject_series_pkey PRIMARY KEY (job, step, code, disposition);
ALTER TABLE ONLY public.rejects
    ADD CONSTRAINT rejects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.resolutions
    ADD CONSTRAINT resolutions_pkey PRIMARY KEY (id);
CREATE INDEX audit_log_record ON public.audit_log USING btree (record_id);
CREATE INDEX bad_records_state ON public.bad_records USING btree (dataset_id, state, last_seen_at);
CREATE INDEX dead_letters_reason ON public.dead_letters USING btree (reason, id);
CREATE INDEX dead_letters_time ON public.dead_letters USING btree (received_at);
CREATE INDEX erasures_time ON public.erasures USING btree (erased_at);
CREATE INDEX job_codes_time ON public.job_codes USING btree (first_seen_at);
CREATE INDEX job_control_batch ON public.job_control USING btree (batch_id);
CREATE INDEX job_control_job_time ON public.job_control USING btree (job, last_event_at);
CREATE INDEX job_control_parent ON public.job_control USING btree (parent_job, parent_run_id);
CREATE UNIQUE INDEX job_control_run ON public.job_control USING btree (job, run_id);
CREATE INDEX job_control_running ON public.job_control USING btree (lost_after) WHERE (status = 'RUNNING'::text);
CREATE INDEX job_control_time ON public.job_control USING btree (last_event_at);
CREATE UNIQUE INDEX job_events_identity ON public.job_events USING btree (job, run_id, occurred_at, event_id);
CREATE INDEX job_events_step ON public.job_events USING btree (job, run_id, step, occurred_at);
CREATE INDEX job_events_time ON public.job_events USING btree (occurred_at);
CREATE INDEX reject_causes_run ON public.reject_causes USING btree (job, run_id);
CREATE INDEX reject_causes_time ON public.reject_causes USING btree (last_at);
CREATE INDEX reject_counts_run ON public.reject_counts USING btree (job, run_id);
CREATE INDEX rejects_group ON public.rejects USING btree (group_id, occurred_at);
CREATE UNIQUE INDEX rejects_identity ON public.rejects USING btree (job, run_id, occurred_at, event_id);
CREATE INDEX rejects_key ON public.rejects USING btree (key_hash);
CREATE INDEX rejects_time ON public.rejects USING btree (occurred_at);
CREATE UNIQUE INDEX resolutions_identity ON public.resolutions USING btree (job, run_id, occurred_at, event_id);
CREATE INDEX resolutions_key ON public.resolutions USING btree (key_hash);
CREATE INDEX resolutions_time ON public.resolutions USING btree (occurred_at);
