-- The last week's loads as events, one JSON object a line:
--
--     set -o pipefail; psql -XAtq -v ON_ERROR_STOP=1 -f report.sql | etl-ledger emit
--
-- Every id and time comes from the tables, so running it again adds only what is new.

WITH loads AS (
    SELECT *, CASE status WHEN 'OK' THEN 'SUCCEEDED' ELSE 'FAILED' END AS ending
    FROM load_status WHERE started_at > now() - interval '7 days'
), events AS (
    SELECT json_build_object(
        'job', procedure, 'run_id', load_id, 'event_id', 'start', 'occurred_at', started_at, 'status', 'STARTED'
    ) AS event
    FROM loads
    UNION ALL
    SELECT json_build_object(
        'job', procedure, 'run_id', load_id, 'event_id', 'error-' || id, 'occurred_at', logged_at, 'step', step,
        'key', json_build_object('order_id', order_id), 'record', bad_row::text,
        'code', load_errors.sql_state, 'message', load_errors.sql_errm
    )
    FROM loads JOIN load_errors USING (load_id)
    UNION ALL
    -- A status with a step is that step's, so the end is sent twice: for the last step, and for the run.
    SELECT json_build_object(
        'job', procedure, 'run_id', load_id, 'event_id', scope.name, 'occurred_at', ended_at, 'status', ending,
        'step', scope.step, 'message', sql_errm, 'sql_state', sql_state, 'rows_read', rows_read
    )
    FROM loads, LATERAL (VALUES ('step-end', last_step), ('end', NULL)) AS scope (name, step)
    WHERE ended_at IS NOT NULL
)
SELECT event FROM events;
