BEGIN TRANSACTION;
CREATE TABLE audit_log (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at DATETIME NOT NULL, 
	actor TEXT NOT NULL, 
	action TEXT NOT NULL, 
	job TEXT, 
	run_id TEXT, 
	record_id BLOB, 
	note TEXT
);
INSERT INTO "audit_log" VALUES(1,'2026-12-31 09:12:21.988238','steward','discard',NULL,NULL,NULL,'dead letters 1');
INSERT INTO "audit_log" VALUES(2,'2026-12-31 09:12:21.993470','steward','acknowledge','orders','r1',NULL,'known');
INSERT INTO "audit_log" VALUES(3,'2026-12-31 09:12:21.996922','steward','retire','retired',NULL,NULL,NULL);
INSERT INTO "audit_log" VALUES(4,'2026-12-31 09:12:22.008346','steward','ignore','orders',NULL,X'8BF85EC6D5B95D0FC30C927E43799774','a test');
INSERT INTO "audit_log" VALUES(5,'2026-12-31 09:12:22.012920','steward','resolve','orders',NULL,X'CD448F3A1612AF9A2CB42F4CCD43FFCB','mended');
INSERT INTO "audit_log" VALUES(6,'2026-12-31 09:12:22.037703','steward','erase',NULL,NULL,NULL,'1 rejects, 0 resolutions, 1 bad_records, 0 run_messages, 0 dead_letters');
CREATE TABLE bad_records (
	id BLOB NOT NULL, 
	dataset_id BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	dataset TEXT, 
	source TEXT, 
	record_key TEXT NOT NULL, 
	state TEXT NOT NULL, 
	errors TEXT NOT NULL, 
	first_seen_at DATETIME NOT NULL, 
	last_seen_at DATETIME NOT NULL, 
	times_seen BIGINT NOT NULL, 
	last_run_id TEXT NOT NULL, 
	last_event_id TEXT NOT NULL, 
	resolved_at DATETIME, 
	PRIMARY KEY (id)
);
INSERT INTO "bad_records" VALUES(X'9549100D870F9CAFFB11678DFD3FCD0E',2385578159142386310,'orders','purged',NULL,'{"id":"7.00"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-01 00:00:01.000000','2026-06-01 00:00:01.000000',1,'purged','e1',NULL);
INSERT INTO "bad_records" VALUES(X'8BF85EC6D5B95D0FC30C927E43799774',558332873249129963,'orders','decimal',NULL,'{"id":"42.00"}','ignored','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:04.000000','2026-06-11 00:00:04.000000',1,'r1','e4',NULL);
INSERT INTO "bad_records" VALUES(X'D31602FCD971BE12AF32B69F3478272C',558332873249129963,'orders','decimal',NULL,'{"id":"42"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:05.000000','2026-06-11 00:00:05.000000',1,'r1','e5',NULL);
INSERT INTO "bad_records" VALUES(X'EC2A643669C5FA3F72465ADA54F2B046',-4164073163389488482,'orders','fraction',NULL,'{"price":"9.50"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:06.000000','2026-06-11 00:00:06.000000',1,'r1','e6',NULL);
INSERT INTO "bad_records" VALUES(X'21B5ACDF4E30C97A7A0D73A50954C63E',7109189327444745746,'orders','text',NULL,'{"version":"1.10"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:07.000000','2026-06-11 00:00:07.000000',1,'r1','e7',NULL);
INSERT INTO "bad_records" VALUES(X'CEFD0AB08CC7778602CB05BA2E1CABD7',7109189327444745746,'orders','text',NULL,'{"version":"2.0"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:08.000000','2026-06-11 00:00:08.000000',1,'r1','e8',NULL);
INSERT INTO "bad_records" VALUES(X'F501DC0951DA151E01AADCE6A4042D43',4364643092638528611,'orders','posted',NULL,'{"id":"43.0"}','open','[]','2026-06-11 00:00:09.000000','2026-06-11 00:00:09.000000',1,'r1','e9',NULL);
INSERT INTO "bad_records" VALUES(X'3342FCD0136809DD714263FE4FBF6F76',8781181990923688665,'orders','csv',NULL,'{"id":"44.0"}','open','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:10.000000','2026-06-11 00:00:10.000000',1,'r1','0123456789abcdef-2',NULL);
INSERT INTO "bad_records" VALUES(X'CD448F3A1612AF9A2CB42F4CCD43FFCB',1611715317126611955,'orders','long','s3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv','{"id":"5"}','resolved','[{"code":"BAD","field":"amount","message":"it is wrong"}]','2026-06-11 00:00:12.000000','2026-06-11 00:00:12.000000',1,'r1','e12','2026-12-31 09:12:22.012621');
CREATE TABLE dataset_checks (
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	dataset TEXT NOT NULL, 
	checked_from DATETIME NOT NULL, 
	PRIMARY KEY (job, run_id, dataset)
);
CREATE TABLE datasets (
	id BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	dataset TEXT, 
	open BIGINT DEFAULT '0' NOT NULL, 
	resolved BIGINT DEFAULT '0' NOT NULL, 
	ignored BIGINT DEFAULT '0' NOT NULL, 
	checked_through DATETIME, 
	last_resolution_at DATETIME, 
	PRIMARY KEY (id)
);
INSERT INTO "datasets" VALUES(-7595825850616914775,'orders','erased',0,0,0,NULL,NULL);
INSERT INTO "datasets" VALUES(-4164073163389488482,'orders','fraction',1,0,0,NULL,NULL);
INSERT INTO "datasets" VALUES(558332873249129963,'orders','decimal',1,0,1,NULL,NULL);
INSERT INTO "datasets" VALUES(1611715317126611955,'orders','long',0,1,0,NULL,'2026-06-11 00:00:13.000000');
INSERT INTO "datasets" VALUES(2385578159142386310,'orders','purged',1,0,0,NULL,NULL);
INSERT INTO "datasets" VALUES(4364643092638528611,'orders','posted',1,0,0,NULL,NULL);
INSERT INTO "datasets" VALUES(7109189327444745746,'orders','text',2,0,0,NULL,NULL);
INSERT INTO "datasets" VALUES(8781181990923688665,'orders','csv',1,0,0,NULL,NULL);
CREATE TABLE dead_letter_totals (
	reason TEXT NOT NULL, 
	seen BIGINT DEFAULT '0' NOT NULL, 
	waiting BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (reason)
);
INSERT INTO "dead_letter_totals" VALUES('undecodable',2,1);
CREATE TABLE dead_letters (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	topic TEXT NOT NULL, 
	kafka_partition INTEGER NOT NULL, 
	kafka_offset BIGINT NOT NULL, 
	"key" BLOB, 
	value BLOB, 
	headers TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	received_at DATETIME NOT NULL
);
INSERT INTO "dead_letters" VALUES(2,'etl.rejects',0,1,NULL,X'676172626167652031','[]','undecodable','no','2026-12-31 09:12:21.977614');
CREATE TABLE dead_letters_seen (
	digest BLOB NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "dead_letters_seen" VALUES(X'7A5B8A4A414451F184C2681A1C809CDD');
INSERT INTO "dead_letters_seen" VALUES(X'6C9F974CA88DCB9F510F327CDC9E3F46');
CREATE TABLE erasures (
	id BLOB NOT NULL, 
	erased_at DATETIME NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "erasures" VALUES(X'0EB9D0EC73B2FA5602B1A522B5C5B7BB','2026-12-31 09:12:22.014633');
CREATE TABLE etl_ledger_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT etl_ledger_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "etl_ledger_version" VALUES('0001');
CREATE TABLE heartbeats (
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	step TEXT NOT NULL, 
	events TEXT NOT NULL, 
	PRIMARY KEY (job, run_id, step)
);
CREATE TABLE job_codes (
	job TEXT NOT NULL, 
	code TEXT NOT NULL, 
	first_seen_at DATETIME NOT NULL, 
	PRIMARY KEY (job, code)
);
INSERT INTO "job_codes" VALUES('orders','BAD','2026-06-01 00:00:01.000000');
CREATE TABLE job_control (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	batch_id TEXT, 
	owner TEXT, 
	parent_job TEXT, 
	parent_run_id TEXT, 
	last_step TEXT, 
	status TEXT NOT NULL, 
	status_code BIGINT, 
	message TEXT, 
	sql_state TEXT, 
	stack_trace TEXT, 
	attempts INTEGER NOT NULL, 
	started_at DATETIME, 
	ended_at DATETIME, 
	rows_read BIGINT, 
	rows_written BIGINT, 
	rows_rejected BIGINT, 
	rows_filtered BIGINT, 
	last_event_at DATETIME NOT NULL, 
	settled_from DATETIME, 
	starts BIGINT DEFAULT '0' NOT NULL, 
	log_url TEXT, 
	rejects_stored BIGINT DEFAULT '0' NOT NULL, 
	flagged_stored BIGINT DEFAULT '0' NOT NULL, 
	attempt_since DATETIME, 
	attempt_until DATETIME, 
	first_event_at DATETIME NOT NULL, 
	status_received_at DATETIME, 
	lost_after DATETIME, 
	succeeded_at DATETIME, 
	acknowledged_at DATETIME, 
	acknowledged_by TEXT, 
	acknowledged_note TEXT, 
	declared TEXT NOT NULL, 
	ends_counted TEXT NOT NULL, 
	most_rows_read BIGINT DEFAULT '0' NOT NULL
);
INSERT INTO "job_control" VALUES(1,'orders','purged',NULL,'sales',NULL,NULL,NULL,'FAILED',NULL,'long ago',NULL,NULL,1,'2026-06-01 00:00:00.000000','2026-06-01 00:00:02.000000',NULL,NULL,NULL,NULL,'2026-06-01 00:00:02.000000',NULL,1,NULL,1,0,NULL,NULL,'2026-06-01 00:00:00.000000','2026-12-31 09:12:21.884139','2026-06-02 00:00:02.000000',NULL,NULL,NULL,NULL,'{}','["FAILED"]',0);
INSERT INTO "job_control" VALUES(2,'orders','r1',NULL,'sales',NULL,NULL,'load','FAILED',NULL,'it broke',NULL,NULL,1,'2026-06-11 00:00:03.000000','2026-06-11 00:00:15.000000',100,NULL,NULL,NULL,'2026-06-11 00:00:15.000000',NULL,1,NULL,9,0,NULL,NULL,'2026-06-11 00:00:03.000000','2026-12-31 09:12:21.884139','2026-06-12 00:00:15.000000',NULL,'2026-12-31 09:12:21.992651','steward','known','{"owner":["2026-06-11T00:00:03.000000+00:00 e3","sales"]}','["FAILED"]',100);
INSERT INTO "job_control" VALUES(3,'retired','r1',NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',NULL,NULL,NULL,NULL,1,NULL,'2026-06-11 00:00:16.000000',NULL,NULL,NULL,NULL,'2026-06-11 00:00:16.000000',NULL,0,NULL,0,0,NULL,NULL,'2026-06-11 00:00:16.000000','2026-12-31 09:12:21.884139','2026-06-12 00:00:16.000000','2026-06-11 00:00:16.000000',NULL,NULL,NULL,'{}','["SUCCEEDED"]',0);
CREATE TABLE job_events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	event_id TEXT NOT NULL, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	batch_id TEXT, 
	step TEXT, 
	occurred_at DATETIME NOT NULL, 
	received_at DATETIME NOT NULL, 
	status TEXT NOT NULL, 
	parent_job TEXT, 
	parent_run_id TEXT, 
	owner TEXT, 
	checked_dataset TEXT, 
	status_code BIGINT, 
	rows_read BIGINT, 
	rows_written BIGINT, 
	rows_rejected BIGINT, 
	rows_filtered BIGINT, 
	max_rejects BIGINT, 
	message TEXT, 
	sql_state TEXT, 
	stack_trace TEXT, 
	log_url TEXT, 
	schedule TEXT, 
	silence_limit_seconds INTEGER, 
	max_reject_ratio DOUBLE, 
	attributes TEXT NOT NULL, 
	original BLOB
);
INSERT INTO "job_events" VALUES(3,'e3','orders','r1',NULL,NULL,'2026-06-11 00:00:03.000000','2026-12-31 09:12:21.884139','STARTED',NULL,NULL,'sales',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'0 2 * * *',NULL,NULL,'{}',NULL);
INSERT INTO "job_events" VALUES(4,'e14','orders','r1',NULL,'load','2026-06-11 00:00:14.000000','2026-12-31 09:12:21.884139','FAILED',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'it broke','23505',NULL,NULL,NULL,NULL,NULL,'{}',NULL);
INSERT INTO "job_events" VALUES(5,'e15','orders','r1',NULL,NULL,'2026-06-11 00:00:15.000000','2026-12-31 09:12:21.884139','FAILED',NULL,NULL,NULL,NULL,NULL,100,NULL,NULL,NULL,NULL,'it broke',NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL);
INSERT INTO "job_events" VALUES(6,'e16','retired','r1',NULL,NULL,'2026-06-11 00:00:16.000000','2026-12-31 09:12:21.884139','SUCCEEDED',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL);
CREATE TABLE job_steps (
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	step TEXT NOT NULL, 
	status TEXT NOT NULL, 
	status_code BIGINT, 
	message TEXT, 
	sql_state TEXT, 
	stack_trace TEXT, 
	attempts INTEGER NOT NULL, 
	started_at DATETIME, 
	ended_at DATETIME, 
	rows_read BIGINT, 
	rows_written BIGINT, 
	rows_rejected BIGINT, 
	rows_filtered BIGINT, 
	last_event_at DATETIME NOT NULL, 
	settled_from DATETIME, 
	starts BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (job, run_id, step)
);
INSERT INTO "job_steps" VALUES('orders','r1','load','FAILED',NULL,'it broke','23505',NULL,1,NULL,'2026-06-11 00:00:14.000000',NULL,NULL,NULL,NULL,'2026-06-11 00:00:14.000000',NULL,0);
CREATE TABLE jobs (
	job TEXT NOT NULL, 
	owner TEXT, 
	schedule TEXT, 
	schedule_error TEXT, 
	max_reject_ratio DOUBLE, 
	max_rejects BIGINT, 
	declared TEXT NOT NULL, 
	last_run BIGINT, 
	last_started_at DATETIME, 
	due_at DATETIME, 
	last_success_at DATETIME, 
	last_failure_at DATETIME, 
	first_ended_at DATETIME, 
	retired_at DATETIME, 
	rows_read BIGINT DEFAULT '0' NOT NULL, 
	runs_succeeded BIGINT DEFAULT '0' NOT NULL, 
	runs_failed BIGINT DEFAULT '0' NOT NULL, 
	runs_aborted BIGINT DEFAULT '0' NOT NULL, 
	runs_skipped BIGINT DEFAULT '0' NOT NULL, 
	runs_lost BIGINT DEFAULT '0' NOT NULL, 
	overflow BOOLEAN NOT NULL, 
	PRIMARY KEY (job)
);
INSERT INTO "jobs" VALUES('orders','sales','0 2 * * *',NULL,NULL,NULL,'{"owner":["2026-06-11T00:00:03.000000+00:00 e3","sales"],"schedule":["2026-06-11T00:00:03.000000+00:00 e3","0 2 * * *"]}',2,'2026-06-11 00:00:03.000000','2026-06-11 02:00:00.000000',NULL,'2026-06-11 00:00:15.000000','2026-06-01 00:00:02.000000',NULL,100,0,2,0,0,0,0);
INSERT INTO "jobs" VALUES('retired',NULL,NULL,NULL,NULL,NULL,'{}',3,'2026-06-11 00:00:16.000000',NULL,'2026-06-11 00:00:16.000000',NULL,'2026-06-11 00:00:16.000000','2026-12-31 09:12:21.996263',0,1,0,0,0,0,0);
CREATE TABLE kafka_offsets (
	topic TEXT NOT NULL, 
	kafka_partition INTEGER NOT NULL, 
	topic_id TEXT, 
	next_offset BIGINT, 
	read_through DATETIME, 
	expired BIGINT DEFAULT '0' NOT NULL, 
	expired_at DATETIME, 
	PRIMARY KEY (topic, kafka_partition)
);
CREATE TABLE purges (
	cut_off DATETIME NOT NULL, 
	PRIMARY KEY (cut_off)
);
INSERT INTO "purges" VALUES('2026-06-06 00:00:00.000000');
CREATE TABLE reject_causes (
	group_id BLOB NOT NULL, 
	position INTEGER NOT NULL, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	step TEXT, 
	dataset TEXT, 
	source TEXT, 
	code TEXT, 
	field TEXT, 
	disposition TEXT NOT NULL, 
	rejects BIGINT DEFAULT '0' NOT NULL, 
	first_at DATETIME NOT NULL, 
	last_at DATETIME NOT NULL, 
	PRIMARY KEY (group_id, position)
);
INSERT INTO "reject_causes" VALUES(X'299C9F7E0422D1AE7673D5C500358CF2',0,'orders','r1',NULL,'decimal',NULL,'BAD','amount','REJECTED',2,'2026-06-11 00:00:04.000000','2026-06-11 00:00:05.000000');
INSERT INTO "reject_causes" VALUES(X'3E03F6CD6060C426580DF8808BF44D81',0,'orders','r1',NULL,'csv',NULL,'BAD','amount','REJECTED',1,'2026-06-11 00:00:10.000000','2026-06-11 00:00:10.000000');
INSERT INTO "reject_causes" VALUES(X'3ED4BC2D9889D624CE82CAE302550C28',0,'orders','r1',NULL,'text',NULL,'BAD','amount','REJECTED',2,'2026-06-11 00:00:07.000000','2026-06-11 00:00:08.000000');
INSERT INTO "reject_causes" VALUES(X'5CB810CCFBC62F9C2BB83B0C7197FBA3',0,'orders','r1',NULL,'fraction',NULL,'BAD','amount','REJECTED',1,'2026-06-11 00:00:06.000000','2026-06-11 00:00:06.000000');
INSERT INTO "reject_causes" VALUES(X'8F65B1F247218AFBEF86DC3BDFE8E7F3',0,'orders','r1',NULL,'posted',NULL,NULL,NULL,'REJECTED',1,'2026-06-11 00:00:09.000000','2026-06-11 00:00:09.000000');
INSERT INTO "reject_causes" VALUES(X'96C1BA28ED11460D8FC8D93BD29D56AB',0,'orders','r1',NULL,'erased',NULL,'BAD','amount','REJECTED',1,'2026-06-11 00:00:11.000000','2026-06-11 00:00:11.000000');
INSERT INTO "reject_causes" VALUES(X'9E53FF1C0376DF460D0C9B1F8B6FDE48',0,'orders','purged',NULL,'purged',NULL,'BAD','amount','REJECTED',1,'2026-06-01 00:00:01.000000','2026-06-01 00:00:01.000000');
INSERT INTO "reject_causes" VALUES(X'CFE4CA6BE26C1BDA5F70F0A4F9CC9092',0,'orders','r1',NULL,'long','s3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv','BAD','amount','REJECTED',1,'2026-06-11 00:00:12.000000','2026-06-11 00:00:12.000000');
CREATE TABLE reject_counts (
	id BLOB NOT NULL, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	step TEXT, 
	code TEXT, 
	disposition TEXT NOT NULL, 
	rejects BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "reject_counts" VALUES(X'296D055464E638DAB2A50CF2057D1BCA','orders','r1',NULL,'BAD','REJECTED',8);
INSERT INTO "reject_counts" VALUES(X'5150E85B37694843E58615FC8EE0E045','orders','purged',NULL,'BAD','REJECTED',1);
INSERT INTO "reject_counts" VALUES(X'911B426DB2E92C1230BB5AD72F8B29CF','orders','r1',NULL,NULL,'REJECTED',1);
CREATE TABLE reject_series (
	job TEXT NOT NULL, 
	step TEXT NOT NULL, 
	code TEXT NOT NULL, 
	disposition TEXT NOT NULL, 
	rejects BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (job, step, code, disposition)
);
INSERT INTO "reject_series" VALUES('orders','','','REJECTED',1);
INSERT INTO "reject_series" VALUES('orders','','BAD','REJECTED',9);
CREATE TABLE rejects (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	event_id TEXT NOT NULL, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	batch_id TEXT, 
	step TEXT, 
	occurred_at DATETIME NOT NULL, 
	received_at DATETIME NOT NULL, 
	transformation TEXT, 
	dataset TEXT, 
	source TEXT, 
	source_position TEXT, 
	record_key TEXT NOT NULL, 
	record TEXT, 
	raw BLOB, 
	error_count INTEGER NOT NULL, 
	errors TEXT NOT NULL, 
	disposition TEXT NOT NULL, 
	truncated BOOLEAN NOT NULL, 
	attributes TEXT NOT NULL, 
	original BLOB, 
	key_hash BIGINT, 
	group_id BLOB NOT NULL
);
INSERT INTO "rejects" VALUES(2,'e4','orders','r1',NULL,NULL,'2026-06-11 00:00:04.000000','2026-12-31 09:12:21.884139',NULL,'decimal',NULL,NULL,'{"id":"42.00"}','{"id":42.00,"name":"Zoë"}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,8820131059269817908,X'299C9F7E0422D1AE7673D5C500358CF2');
INSERT INTO "rejects" VALUES(3,'e5','orders','r1',NULL,NULL,'2026-06-11 00:00:05.000000','2026-12-31 09:12:21.884139',NULL,'decimal',NULL,NULL,'{"id":"42"}','{"id":42}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-9061063717420629919,X'299C9F7E0422D1AE7673D5C500358CF2');
INSERT INTO "rejects" VALUES(4,'e6','orders','r1',NULL,NULL,'2026-06-11 00:00:06.000000','2026-12-31 09:12:21.884139',NULL,'fraction',NULL,NULL,'{"price":"9.50"}','{"price":9.50}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-6988019673317954449,X'5CB810CCFBC62F9C2BB83B0C7197FBA3');
INSERT INTO "rejects" VALUES(5,'e7','orders','r1',NULL,NULL,'2026-06-11 00:00:07.000000','2026-12-31 09:12:21.884139',NULL,'text',NULL,NULL,'{"version":"1.10"}','{"version":"1.10"}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-8773583338912477324,X'3ED4BC2D9889D624CE82CAE302550C28');
INSERT INTO "rejects" VALUES(6,'e8','orders','r1',NULL,NULL,'2026-06-11 00:00:08.000000','2026-12-31 09:12:21.884139',NULL,'text',NULL,NULL,'{"version":"2.0"}','{"version":"2.0"}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-2277214638758369094,X'3ED4BC2D9889D624CE82CAE302550C28');
INSERT INTO "rejects" VALUES(7,'e9','orders','r1',NULL,NULL,'2026-06-11 00:00:09.000000','2026-12-31 09:12:21.884139',NULL,'posted',NULL,NULL,'{"id":"43.0"}',NULL,NULL,0,'[]','REJECTED',0,'{}',NULL,-8568975865734488223,X'8F65B1F247218AFBEF86DC3BDFE8E7F3');
INSERT INTO "rejects" VALUES(8,'0123456789abcdef-2','orders','r1',NULL,NULL,'2026-06-11 00:00:10.000000','2026-12-31 09:12:21.884139',NULL,'csv',NULL,NULL,'{"id":"44.0"}','{"id":"44.0"}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-6898754552998703222,X'3E03F6CD6060C426580DF8808BF44D81');
INSERT INTO "rejects" VALUES(9,'e11','orders','r1',NULL,NULL,'2026-06-11 00:00:11.000000','2026-12-31 09:12:21.884139',NULL,'erased',NULL,NULL,'{}',NULL,NULL,1,'[{"code":"BAD","field":"amount","message":null}]','REJECTED',0,'{"erased":"true"}',NULL,NULL,X'96C1BA28ED11460D8FC8D93BD29D56AB');
INSERT INTO "rejects" VALUES(10,'e12','orders','r1',NULL,NULL,'2026-06-11 00:00:12.000000','2026-12-31 09:12:21.884139',NULL,'long','s3://feeds/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/deep/orders.csv',NULL,'{"id":"5"}','{"id":5}',NULL,1,'[{"code":"BAD","field":"amount","message":"it is wrong"}]','REJECTED',0,'{}',NULL,-4487431582194740028,X'CFE4CA6BE26C1BDA5F70F0A4F9CC9092');
CREATE TABLE resolutions (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	event_id TEXT NOT NULL, 
	job TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	batch_id TEXT, 
	step TEXT, 
	occurred_at DATETIME NOT NULL, 
	received_at DATETIME NOT NULL, 
	dataset TEXT, 
	record_key TEXT NOT NULL, 
	key_hash BIGINT
);
INSERT INTO "resolutions" VALUES(1,'e13','orders','r1',NULL,NULL,'2026-06-11 00:00:13.000000','2026-12-31 09:12:21.884139','long','{"id":"6"}',-6708077722071502791);
CREATE INDEX rejects_group ON rejects (group_id, occurred_at);
CREATE UNIQUE INDEX rejects_identity ON rejects (job, run_id, occurred_at, event_id);
CREATE INDEX rejects_key ON rejects (key_hash);
CREATE INDEX rejects_time ON rejects (occurred_at);
CREATE UNIQUE INDEX resolutions_identity ON resolutions (job, run_id, occurred_at, event_id);
CREATE INDEX resolutions_key ON resolutions (key_hash);
CREATE INDEX resolutions_time ON resolutions (occurred_at);
CREATE UNIQUE INDEX job_events_identity ON job_events (job, run_id, occurred_at, event_id);
CREATE INDEX job_events_step ON job_events (job, run_id, step, occurred_at);
CREATE INDEX job_events_time ON job_events (occurred_at);
CREATE INDEX dead_letters_reason ON dead_letters (reason, id);
CREATE INDEX dead_letters_time ON dead_letters (received_at);
CREATE INDEX job_control_batch ON job_control (batch_id);
CREATE INDEX job_control_job_time ON job_control (job, last_event_at);
CREATE INDEX job_control_parent ON job_control (parent_job, parent_run_id);
CREATE UNIQUE INDEX job_control_run ON job_control (job, run_id);
CREATE INDEX job_control_running ON job_control (lost_after) WHERE status = 'RUNNING';
CREATE INDEX job_control_time ON job_control (last_event_at);
CREATE INDEX reject_counts_run ON reject_counts (job, run_id);
CREATE INDEX reject_causes_run ON reject_causes (job, run_id);
CREATE INDEX reject_causes_time ON reject_causes (last_at);
CREATE INDEX job_codes_time ON job_codes (first_seen_at);
CREATE INDEX bad_records_state ON bad_records (dataset_id, state, last_seen_at);
CREATE INDEX erasures_time ON erasures (erased_at);
CREATE INDEX audit_log_record ON audit_log (record_id);
CREATE VIEW "kff_rejects" AS /* etl-ledger view 5b256c094b372038d5017b877203d2bd */ SELECT (SELECT group_concat(coalesce(value, ''), ',') FROM json_each(r.record_key)) AS "id", (SELECT group_concat(CASE WHEN f.type IN ('true', 'false') THEN f.type WHEN f.type IN ('integer', 'real') AND instr(f.key, '"') = 0 THEN rtrim(substr(json_extract(r.record, '$[0]', f.fullkey), 7), ']') ELSE coalesce(f.value, '') END, ',') FROM json_each(r.record) f WHERE f.key NOT IN (SELECT key FROM json_each(r.record_key))) AS "value", (r.batch_id) AS "batch_id", (r.transformation) AS "transname", (r.job) AS "jobname", (r.step) AS "stepname", (r.error_count) AS "error_count", (SELECT group_concat(coalesce(json_extract(value, '$.message'), ''), ',') FROM json_each(r.errors)) AS "error_descriptions", (SELECT group_concat(coalesce(json_extract(value, '$.field'), ''), ',') FROM json_each(r.errors)) AS "error_fields", (SELECT group_concat(coalesce(json_extract(value, '$.code'), ''), ',') FROM json_each(r.errors)) AS "error_codes", (r.occurred_at) AS "logdate" FROM "rejects" r WHERE r.disposition <> 'FLAGGED';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('rejects',10);
INSERT INTO "sqlite_sequence" VALUES('resolutions',1);
INSERT INTO "sqlite_sequence" VALUES('job_events',6);
INSERT INTO "sqlite_sequence" VALUES('job_control',3);
INSERT INTO "sqlite_sequence" VALUES('dead_letters',2);
INSERT INTO "sqlite_sequence" VALUES('audit_log',6);
COMMIT;
