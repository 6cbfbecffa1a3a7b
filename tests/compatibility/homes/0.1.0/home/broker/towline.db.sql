BEGIN TRANSACTION;
CREATE TABLE addition (
	bundle_id INTEGER NOT NULL, 
	label VARCHAR NOT NULL, 
	first INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id, label)
)
 WITHOUT ROWID

;
INSERT INTO "addition" VALUES(1,'1 a',0,1);
INSERT INTO "addition" VALUES(1,'2 b',1,1);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE allocation (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	site_id INTEGER NOT NULL, 
	tag VARCHAR NOT NULL, 
	shape JSON NOT NULL, 
	walltime FLOAT NOT NULL, 
	user VARCHAR, 
	is_test BOOLEAN NOT NULL, 
	cost FLOAT NOT NULL, 
	job_id VARCHAR, 
	state VARCHAR NOT NULL, 
	reason VARCHAR NOT NULL, 
	failed_at VARCHAR, 
	output VARCHAR, 
	retiring BOOLEAN NOT NULL, 
	unwanted FLOAT, 
	misses INTEGER NOT NULL, 
	pilots INTEGER NOT NULL, 
	worked BOOLEAN NOT NULL, 
	created FLOAT NOT NULL, 
	ended FLOAT, 
	UNIQUE (tag)
);
CREATE TABLE attempt (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	started FLOAT NOT NULL, 
	outcome VARCHAR, 
	runtime FLOAT, 
	exit_code INTEGER, 
	signal INTEGER, 
	cpu_time FLOAT, 
	peak_memory BIGINT, 
	peak_disk BIGINT, 
	rank_memory JSON, 
	gpu_clock INTEGER, 
	clock_refusal VARCHAR, 
	energy VARCHAR, 
	outputs VARCHAR, 
	PRIMARY KEY (bundle_id, idx, number)
);
INSERT INTO "attempt" VALUES(1,0,1,1.79870248208324313163e+09,'exited',0.00836,0,NULL,0.0011,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "YQo=", "size": 2}}');
INSERT INTO "attempt" VALUES(1,1,1,1.79870248225105547907e+09,'exited',0.00258,0,NULL,0.0009,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "Ygo=", "size": 2}}');
INSERT INTO "attempt" VALUES(2,0,1,1.79870248311916303639e+09,'exited',0.00833,0,NULL,0.0019,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "c21hbGwgMAo=", "size": 8}, "files": {"digest": "06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040", "size": 33926}}');
INSERT INTO "attempt" VALUES(2,1,1,1.79870248312533903122e+09,'exited',0.0086,0,NULL,0.0008,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "c21hbGwgMQo=", "size": 8}}');
INSERT INTO "attempt" VALUES(3,0,1,1.79870248333550190921e+09,'exited',0.00475,0,NULL,0.0009,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "attempt" VALUES(4,0,1,1.79870248393717837328e+09,'exited',0.00498,1,NULL,0.0009,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "YXR0ZW1wdCAxCg==", "size": 10}}');
INSERT INTO "attempt" VALUES(8,0,1,1.79870248424703669544e+09,'exited',0.0046,0,NULL,0.0008,NULL,NULL,NULL,NULL,NULL,NULL,'{"stdout": {"data": "dW5mZXRjaGVkCg==", "size": 10}}');
INSERT INTO "attempt" VALUES(9,0,1,1.79870248430440282825e+09,'stopped',0.16187,85,NULL,0.0021,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "attempt" VALUES(10,0,1,1.79870248451903772348e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE audit_entry (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	time FLOAT NOT NULL, 
	user_id INTEGER, 
	token_id INTEGER, 
	about_id INTEGER, 
	action VARCHAR NOT NULL, 
	subject VARCHAR NOT NULL, 
	details JSON NOT NULL
);
INSERT INTO "audit_entry" VALUES(1,1.79870247875787973401e+09,NULL,NULL,1,'user add','alice','{"admin": true, "group": null}');
INSERT INTO "audit_entry" VALUES(2,1.79870247875787973401e+09,NULL,NULL,1,'token create','1','{"role": "user", "name": "broker"}');
INSERT INTO "audit_entry" VALUES(3,1798702479.40163,1,1,2,'user add','bob','{"admin": false, "group": "biology"}');
INSERT INTO "audit_entry" VALUES(4,1798702479.40163,1,1,2,'token create','2','{"role": "user", "name": "first"}');
INSERT INTO "audit_entry" VALUES(5,1.79870248000286841387e+09,1,1,3,'user add','carol','{"admin": false, "group": null}');
INSERT INTO "audit_entry" VALUES(6,1.79870248000286841387e+09,1,1,3,'token create','3','{"role": "user", "name": "first"}');
INSERT INTO "audit_entry" VALUES(7,1.798702480432256937e+09,1,1,3,'user disable','carol','{}');
INSERT INTO "audit_entry" VALUES(8,1.79870248087579870225e+09,1,1,NULL,'limit set','licences','{"amount": 3.0}');
INSERT INTO "audit_entry" VALUES(9,1.79870248096966457371e+09,1,1,2,'token create','4','{"role": "user"}');
INSERT INTO "audit_entry" VALUES(10,1.79870248098760747912e+09,1,1,2,'token create','5','{"role": "user"}');
INSERT INTO "audit_entry" VALUES(11,1.7987024809985809326e+09,1,1,2,'token revoke','5','{"stolen_for": null}');
INSERT INTO "audit_entry" VALUES(12,1.79870248102116632457e+09,1,1,NULL,'token create','6','{"role": "pilot", "users": null, "trusted": true}');
INSERT INTO "audit_entry" VALUES(13,1.79870248119728112223e+09,1,1,NULL,'submit','1','{"tasks": 0}');
INSERT INTO "audit_entry" VALUES(14,1.79870248235359120369e+09,1,1,NULL,'submit','1','{"tasks": 2, "intake": "closed"}');
INSERT INTO "audit_entry" VALUES(15,1.79870248306801056858e+09,1,1,NULL,'submit','2','{"tasks": 2}');
INSERT INTO "audit_entry" VALUES(16,1.79870248330213546757e+09,1,1,NULL,'submit','3','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(17,1.79870248380221056942e+09,1,1,NULL,'purge','3','{"force": false}');
INSERT INTO "audit_entry" VALUES(18,1.79870248389908194536e+09,1,1,NULL,'submit','4','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(19,1.79870248401950573926e+09,1,1,NULL,'submit','5','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(20,1.79870248412039518363e+09,1,1,NULL,'submit','6','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(21,1.79870248415244865418e+09,1,1,NULL,'submit','7','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(22,1.79870248416829037665e+09,1,1,NULL,'cancel','7','{}');
INSERT INTO "audit_entry" VALUES(23,1.79870248421100139613e+09,1,1,NULL,'submit','8','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(24,1.79870248426933693882e+09,1,1,NULL,'submit','9','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(25,1.7987024844458832741e+09,1,1,NULL,'hold','9','{}');
INSERT INTO "audit_entry" VALUES(26,1.79870248448888802534e+09,1,1,NULL,'submit','10','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(27,1.79870248475675916671e+09,1,1,NULL,'submit','11','{"tasks": 2}');
INSERT INTO "audit_entry" VALUES(28,1.79870248480667281154e+09,2,4,NULL,'submit','12','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(29,1.79870248580553340907e+09,1,1,NULL,'site add','cluster','{"kind": "slurm", "agent": false, "standing": true, "users": ["alice", "bob"], "share": "trusted", "run_as": null}');
CREATE TABLE blob (
	owner_id INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	size BIGINT NOT NULL, 
	data BLOB, 
	suffix VARCHAR, 
	PRIMARY KEY (owner_id, digest)
);
INSERT INTO "blob" VALUES(1,'78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1',55,X'23212F62696E2F73680A6563686F20736D616C6C2024313B205B202431203D2031205D207C7C207365712037303030203E6C617267650A',NULL);
INSERT INTO "blob" VALUES(1,'06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040',33926,NULL,NULL);
INSERT INTO "blob" VALUES(1,'2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e',66,X'23212F62696E2F73680A6563686F20617474656D70742024544F574C494E455F415454454D50543B205B2024544F574C494E455F415454454D5054203D2032205D0A',NULL);
INSERT INTO "blob" VALUES(1,'23881082f4ade10f4cfe010bd97febb51350410283da3684838c39a5df42a0eb',37,X'23212F62696E2F73680A6563686F2068656C643B206563686F206D616465203E6D6164650A',NULL);
INSERT INTO "blob" VALUES(1,'10403e1cffffe5f72c9ddae360680f64dc94fd827d67f5476c2e81d7cd641419',21,X'7B22574F5244223A2022696E20736563726574227D',NULL);
INSERT INTO "blob" VALUES(1,'494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506',25,X'23212F62696E2F73680A6563686F2063616E63656C6C65640A',NULL);
INSERT INTO "blob" VALUES(1,'f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646',25,X'23212F62696E2F73680A6563686F20756E666574636865640A',NULL);
INSERT INTO "blob" VALUES(1,'0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a',168,X'23212F62696E2F73680A5B202D65207374617465205D207C7C207B206563686F2022736176656420627920617474656D70742024544F574C494E455F415454454D505422203E73746174653B207365712037303030203E3E73746174653B20657869742038353B207D0A756E74696C205B202D65202224574F524B2F6761746522205D3B20646F20736C65657020302E313B20646F6E650A68656164202D6E20312073746174650A',NULL);
INSERT INTO "blob" VALUES(1,'ade48be47e5ed6f9a532bec0334196a1e24da60975e47c383b5273a4c8bc0c5f',34088,NULL,NULL);
INSERT INTO "blob" VALUES(1,'f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56',110,X'23212F62696E2F73680A756E74696C205B202D65202224574F524B2F63757422205D3B20646F20736C65657020302E313B20646F6E653B206563686F20617474656D70742024544F574C494E455F415454454D50543B206563686F202424203E2224574F524B2F656E646564220A',NULL);
INSERT INTO "blob" VALUES(1,'fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401',33893,NULL,NULL);
INSERT INTO "blob" VALUES(1,'6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff',12,X'736D616C6C20696E7075740A',NULL);
INSERT INTO "blob" VALUES(1,'8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b',49,X'23212F62696E2F73680A6563686F2024312024287461696C202D6E2031206C696E657329202428636174206E6F7465290A',NULL);
INSERT INTO "blob" VALUES(2,'678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e',23,X'23212F62696E2F73680A6563686F2022626F622773220A',NULL);
CREATE TABLE blob_use (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	PRIMARY KEY (bundle_id, idx, digest)
)
 WITHOUT ROWID

;
INSERT INTO "blob_use" VALUES(2,0,'06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040');
INSERT INTO "blob_use" VALUES(9,-1,'0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a');
INSERT INTO "blob_use" VALUES(6,-1,'10403e1cffffe5f72c9ddae360680f64dc94fd827d67f5476c2e81d7cd641419');
INSERT INTO "blob_use" VALUES(5,-1,'23881082f4ade10f4cfe010bd97febb51350410283da3684838c39a5df42a0eb');
INSERT INTO "blob_use" VALUES(4,-1,'2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e');
INSERT INTO "blob_use" VALUES(7,-1,'494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506');
INSERT INTO "blob_use" VALUES(12,-1,'678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e');
INSERT INTO "blob_use" VALUES(11,-1,'6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff');
INSERT INTO "blob_use" VALUES(2,-1,'78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1');
INSERT INTO "blob_use" VALUES(11,-1,'8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b');
INSERT INTO "blob_use" VALUES(9,0,'ade48be47e5ed6f9a532bec0334196a1e24da60975e47c383b5273a4c8bc0c5f');
INSERT INTO "blob_use" VALUES(8,-1,'f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646');
INSERT INTO "blob_use" VALUES(10,-1,'f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56');
INSERT INTO "blob_use" VALUES(11,-1,'fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401');
CREATE TABLE bundle (
	id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	"key" VARCHAR NOT NULL, 
	name VARCHAR, 
	touched FLOAT NOT NULL, 
	published BOOLEAN NOT NULL, 
	size INTEGER NOT NULL, 
	has_streams BOOLEAN NOT NULL, 
	has_log BOOLEAN NOT NULL, 
	run_key VARCHAR, 
	intake VARCHAR, 
	paused BOOLEAN NOT NULL, 
	concluded BOOLEAN NOT NULL, 
	purged FLOAT, 
	thinned BOOLEAN NOT NULL, 
	emptied BOOLEAN NOT NULL, 
	notes JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "bundle" VALUES(1,1,'03338be30af3508da5f48388655a89b7','steps.dag',1.79870248119728112223e+09,1,2,1,0,NULL,'closed',0,0,NULL,0,0,'{"protected": ["@ROOT@/dag/steps.dag", "/bin/sh", "@ROOT@/dag/step.sub"], "graph": [{"title": "a", "states": {"done": 1}, "after": [], "trouble": null, "task": null}, {"title": "b", "states": {"failed": 1}, "after": [0], "trouble": "its POST script /bin/sh exited with status 1", "task": null}, {"title": "c", "states": {"waiting": 1}, "after": [1], "trouble": null, "task": null}]}');
INSERT INTO "bundle" VALUES(2,1,'c1b620cb64672f9f7997bec7d3e207ba','fetched.sub',1.79870248306801056858e+09,1,2,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/fetched.sub", "@ROOT@/work/fetched.sh"]}');
INSERT INTO "bundle" VALUES(3,1,'e57f6b4a5a78a0cd4f1aaf558914da02','purged.sub',1.79870248330213546757e+09,1,1,0,0,NULL,NULL,0,0,1.79870248380221056942e+09,1,1,'{"protected": ["@ROOT@/work/purged.sub", "@ROOT@/work/purged.sh"]}');
INSERT INTO "bundle" VALUES(4,1,'3083bd8d96a0e43662edfa1ceb1006c0','failed.sub',1.79870248389908194536e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/failed.sub", "@ROOT@/work/failed.sh"]}');
INSERT INTO "bundle" VALUES(5,1,'bb15da09499fe35a5f4a255095cb4789','held.sub',1.79870248401950573926e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/held.sub", "@ROOT@/work/held.sh"]}');
INSERT INTO "bundle" VALUES(6,1,'77147b6e233b93d59b4d3426c4813e24','sh',1.79870248412039518363e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": []}');
INSERT INTO "bundle" VALUES(7,1,'9d6d609b93b0051d96f6073d85a03fdf','cancelled.sub',1.79870248415244865418e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/cancelled.sub", "@ROOT@/work/cancelled.sh"]}');
INSERT INTO "bundle" VALUES(8,1,'0504b927add525bdd51e4e6dfef56c3c','unfetched.sub',1.79870248421100139613e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/unfetched.sub", "@ROOT@/work/unfetched.sh"]}');
INSERT INTO "bundle" VALUES(9,1,'60016238a126267630ece9e8be6ae454','checkpointed.sub',1.79870248426933693882e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/checkpointed.sub", "@ROOT@/work/checkpointed.sh"]}');
INSERT INTO "bundle" VALUES(10,1,'f8f08140a95bdce5b0ee638045520f55','spooled.sub',1.79870248448888802534e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/spooled.sub", "@ROOT@/work/spooled.sh"]}');
INSERT INTO "bundle" VALUES(11,1,'29118c9090f784e0e7b84540c4412173','queued.sub',1.79870248475675916671e+09,1,2,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/queued.sub", "@ROOT@/work/queued.sh"]}');
INSERT INTO "bundle" VALUES(12,2,'5b65ff494a25cb90853bcb0d4dd7a93a','bobs.sub',1.79870248480667281154e+09,1,1,1,0,NULL,NULL,0,0,NULL,0,0,'{"protected": ["@ROOT@/work/bobs.sub", "@ROOT@/work/bobs.sh"]}');
CREATE TABLE checkpoint (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	grant INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	saved FLOAT NOT NULL, 
	archives JSON NOT NULL, 
	PRIMARY KEY (bundle_id, idx)
);
INSERT INTO "checkpoint" VALUES(9,0,1,1,1.79870248438744115824e+09,'[{"digest": "ade48be47e5ed6f9a532bec0334196a1e24da60975e47c383b5273a4c8bc0c5f", "size": 34088}]');
CREATE TABLE chunk (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	bundle_id INTEGER NOT NULL, 
	part_id INTEGER NOT NULL, 
	first INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	rows JSON
);
INSERT INTO "chunk" VALUES(1,1,1,0,1,'null');
INSERT INTO "chunk" VALUES(2,1,2,1,1,'null');
INSERT INTO "chunk" VALUES(3,2,3,0,2,'null');
INSERT INTO "chunk" VALUES(4,3,4,0,1,'null');
INSERT INTO "chunk" VALUES(5,4,5,0,1,'null');
INSERT INTO "chunk" VALUES(6,5,6,0,1,'null');
INSERT INTO "chunk" VALUES(7,6,7,0,1,'null');
INSERT INTO "chunk" VALUES(8,7,8,0,1,'null');
INSERT INTO "chunk" VALUES(9,8,9,0,1,'null');
INSERT INTO "chunk" VALUES(10,9,10,0,1,'null');
INSERT INTO "chunk" VALUES(11,10,11,0,1,'null');
INSERT INTO "chunk" VALUES(12,11,12,0,2,'[["a"], ["b"]]');
INSERT INTO "chunk" VALUES(13,12,13,0,1,'null');
CREATE TABLE claim (
	name VARCHAR NOT NULL, 
	holder VARCHAR NOT NULL, 
	until FLOAT NOT NULL, 
	details JSON NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE concurrency_limit (
	name VARCHAR NOT NULL, 
	amount FLOAT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "concurrency_limit" VALUES('licences',3.0);
CREATE TABLE consent (
	provider_id INTEGER NOT NULL, 
	user_id INTEGER NOT NULL, 
	token_id INTEGER NOT NULL, 
	given FLOAT NOT NULL, 
	PRIMARY KEY (provider_id, user_id)
);
CREATE TABLE dependency (
	bundle_id INTEGER NOT NULL, 
	parent_id INTEGER NOT NULL, 
	"each" BOOLEAN NOT NULL, 
	takes_outputs BOOLEAN NOT NULL, 
	met BOOLEAN NOT NULL, 
	cursor INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id, parent_id)
);
INSERT INTO "dependency" VALUES(6,5,0,1,0,-1);
CREATE TABLE duplicate (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	grant INTEGER NOT NULL, 
	group_id INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	reason VARCHAR NOT NULL, 
	pilot_id INTEGER NOT NULL, 
	holder_id INTEGER, 
	command JSON, 
	started FLOAT, 
	called_off BOOLEAN NOT NULL, 
	took_over BOOLEAN NOT NULL, 
	result JSON, 
	PRIMARY KEY (bundle_id, idx, grant)
);
CREATE TABLE event (
	id INTEGER NOT NULL, 
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	time FLOAT NOT NULL, 
	cause INTEGER NOT NULL, 
	attempt INTEGER, 
	reason VARCHAR, 
	hold_code INTEGER, 
	hold_subcode INTEGER, 
	delivered INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "event" VALUES(1,1,0,1.79870248208324313163e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(2,1,0,1.79870248209160304066e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(3,1,1,1.79870248225105547907e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(4,1,1,1.79870248225363540649e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(5,2,0,1.79870248311916303639e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(6,2,1,1.79870248312533903122e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(7,2,1,1.7987024831339390278e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(8,2,0,1.79870248316328501698e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(9,3,0,1.79870248333550190921e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(10,3,0,1.79870248334025192261e+09,2,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(11,4,0,1.79870248393717837328e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(12,4,0,1.79870248394215846059e+09,3,1,'exit code 1',NULL,NULL,1);
INSERT INTO "event" VALUES(13,7,0,1.79870248416829037665e+09,8,NULL,'cancelled by alice',NULL,NULL,NULL);
INSERT INTO "event" VALUES(14,8,0,1.79870248424703669544e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(15,8,0,1.79870248425163674352e+09,2,1,NULL,NULL,NULL,0);
INSERT INTO "event" VALUES(16,9,0,1.79870248430440282825e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(17,9,0,1.7987024844458832741e+09,6,NULL,'held by alice',1,NULL,NULL);
INSERT INTO "event" VALUES(18,10,0,1.79870248451903772348e+09,1,1,NULL,NULL,NULL,NULL);
CREATE TABLE forecast (
	site_id INTEGER NOT NULL, 
	reading JSON NOT NULL, 
	taken FLOAT NOT NULL, 
	reader VARCHAR, 
	PRIMARY KEY (site_id)
);
CREATE TABLE holding (
	id INTEGER NOT NULL, 
	allocation_id INTEGER, 
	holder_id INTEGER NOT NULL, 
	site VARCHAR NOT NULL, 
	cpus INTEGER NOT NULL, 
	gpus INTEGER NOT NULL, 
	since FLOAT NOT NULL, 
	listed FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "holding" VALUES(1,NULL,1,'local',4,0,1.79870248171372652053e+09,1.79870248171372652053e+09);
CREATE TABLE loose_blob (
	name VARCHAR NOT NULL, 
	upload VARCHAR, 
	writer VARCHAR, 
	due FLOAT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE loss (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	grant INTEGER NOT NULL, 
	ran FLOAT NOT NULL, 
	deaths INTEGER NOT NULL, 
	strikes INTEGER NOT NULL, 
	lone_strikes INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id, idx)
);
CREATE TABLE lost_attempt (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	group_id INTEGER NOT NULL, 
	pilot_id INTEGER NOT NULL, 
	started FLOAT NOT NULL, 
	seconds FLOAT NOT NULL, 
	watts FLOAT NOT NULL, 
	is_partial BOOLEAN NOT NULL, 
	PRIMARY KEY (bundle_id, idx, number)
);
CREATE TABLE metering (
	holding_id INTEGER NOT NULL, 
	site_id INTEGER NOT NULL, 
	carbon FLOAT, 
	energy_price FLOAT, 
	stated_cpu FLOAT, 
	stated_idle_cpu FLOAT, 
	stated_gpu FLOAT, 
	stated_idle_gpu FLOAT, 
	read_cpu FLOAT, 
	read_idle_cpu FLOAT, 
	read_gpu FLOAT, 
	read_idle_gpu FLOAT, 
	used_core_seconds FLOAT NOT NULL, 
	used_gpu_seconds FLOAT NOT NULL, 
	idle_core_seconds FLOAT NOT NULL, 
	idle_gpu_seconds FLOAT NOT NULL, 
	settled FLOAT NOT NULL, 
	watts FLOAT NOT NULL, 
	grams_per_hour FLOAT, 
	is_open BOOLEAN NOT NULL, 
	PRIMARY KEY (holding_id)
);
CREATE TABLE notice (
	number INTEGER NOT NULL, 
	time FLOAT NOT NULL, 
	body VARCHAR NOT NULL, 
	PRIMARY KEY (number)
);
CREATE TABLE part (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	bundle_id INTEGER NOT NULL, 
	first INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	template JSON NOT NULL
);
INSERT INTO "part" VALUES(1,1,0,1,'{"command": {"args": ["a"], "executable": "/bin/echo", "staged": false, "inputs": [], "merge_streams": false}, "needs": {"hold_after_failures": 0, "container": false}, "delivery": {"stdout": "a.out", "folder": "@ROOT@/dag", "peers": ["0", 1]}, "late_values": false}');
INSERT INTO "part" VALUES(2,1,1,1,'{"command": {"args": ["b"], "executable": "/bin/echo", "staged": false, "inputs": [], "merge_streams": false}, "needs": {"hold_after_failures": 0, "container": false}, "delivery": {"stdout": "b.out", "folder": "@ROOT@/dag", "peers": ["0", 1]}, "late_values": false}');
INSERT INTO "part" VALUES(3,2,0,2,'{"command": {"args": [{"$": [-1]}], "executable": "fetched.sh", "staged": true, "inputs": [{"name": "fetched.sh", "digest": "78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": {"$": ["fetched.", -1]}, "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(4,3,0,1,'{"command": {"executable": "purged.sh", "staged": true, "inputs": [{"name": "purged.sh", "digest": "9ab8fabc8c72bfa0416414631e26bd71b01f9dfae98dcf4656b1e2d78307876a", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(5,4,0,1,'{"command": {"executable": "failed.sh", "staged": true, "inputs": [{"name": "failed.sh", "digest": "2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "failed.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(6,5,0,1,'{"command": {"executable": "held.sh", "staged": true, "inputs": [{"name": "held.sh", "digest": "23881082f4ade10f4cfe010bd97febb51350410283da3684838c39a5df42a0eb", "kind": "program"}], "merge_streams": false}, "needs": {"hold": true, "container": false}, "delivery": {"stdout": "held.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(7,6,0,1,'{"command": {"args": ["-c", "echo \"$(cat made) $WORD\" | tr a-z A-Z"], "upstream": [{"bundle": 5, "each": false, "numbered": false, "names": ["made"], "into": ""}], "executable": "sh", "staged": false, "inputs": [], "merge_streams": false, "secrets": "10403e1cffffe5f72c9ddae360680f64dc94fd827d67f5476c2e81d7cd641419"}, "needs": {"container": false}, "delivery": {"stdout": "dependant.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(8,7,0,1,'{"command": {"executable": "cancelled.sh", "staged": true, "inputs": [{"name": "cancelled.sh", "digest": "494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506", "kind": "program"}], "merge_streams": false}, "needs": {"hold": true, "container": false}, "delivery": {"stdout": "cancelled.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(9,8,0,1,'{"command": {"executable": "unfetched.sh", "staged": true, "inputs": [{"name": "unfetched.sh", "digest": "f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "unfetched.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(10,9,0,1,'{"command": {"env": {"WORK": "@ROOT@/work"}, "outputs": [], "checkpointing": {"exit_code": 85, "files": ["state"]}, "executable": "checkpointed.sh", "staged": true, "inputs": [{"name": "checkpointed.sh", "digest": "0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a", "kind": "program"}], "merge_streams": false}, "needs": {"checkpoints": true, "container": false}, "delivery": {"stdout": "checkpointed.out", "outputs": [], "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(11,10,0,1,'{"command": {"env": {"WORK": "@ROOT@/work"}, "executable": "spooled.sh", "staged": true, "inputs": [{"name": "spooled.sh", "digest": "f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "spooled.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(12,11,0,2,'{"command": {"args": [{"$": [0]}], "executable": "queued.sh", "staged": true, "inputs": [{"name": "queued.sh", "digest": "8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b", "kind": "program"}, {"name": "lines", "digest": "fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401", "kind": "file"}, {"name": "note", "digest": "6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff", "kind": "file"}], "merge_streams": false}, "needs": {"requirements": "TARGET.Later =?= true", "container": false}, "delivery": {"stdout": {"$": ["queued.", 0]}, "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(13,12,0,1,'{"command": {"executable": "bobs.sh", "staged": true, "inputs": [{"name": "bobs.sh", "digest": "678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e", "kind": "program"}], "merge_streams": false}, "needs": {"requirements": "TARGET.Later =?= true", "container": false}, "delivery": {"stdout": "bobs.out", "folder": "@ROOT@/work"}, "late_values": false}');
CREATE TABLE pilot (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR NOT NULL, 
	token_id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	allocation_id INTEGER, 
	site VARCHAR NOT NULL, 
	host VARCHAR NOT NULL, 
	account VARCHAR, 
	job_id VARCHAR, 
	joined FLOAT NOT NULL, 
	"left" FLOAT, 
	last_sync INTEGER NOT NULL, 
	first_time_left FLOAT, 
	bound_to INTEGER, 
	died BOOLEAN NOT NULL, 
	fetched JSON, 
	description JSON NOT NULL, 
	UNIQUE (name)
);
INSERT INTO "pilot" VALUES(1,'7287e33b2f60f29ca36adc4c',6,1,NULL,'local','node','nobody',NULL,1.79870248171372652053e+09,NULL,22,NULL,NULL,0,NULL,'{"host": "node", "account": "nobody", "resources": [4, 8589934592, 68719476736, 0], "walltime": null, "addresses": [], "containers": true, "images": ["folder", "registry", "ranks"], "mpi": true, "attributes": {}, "expressions": {}, "checks": {}, "orphan_timeout": 7200.0, "job_id": null, "stated": {}, "shared_paths": []}');
CREATE TABLE placement (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	pilot_id INTEGER NOT NULL, 
	cpus INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id, idx, attempt, position)
)
 WITHOUT ROWID

;
INSERT INTO "placement" VALUES(1,0,1,0,1,1);
INSERT INTO "placement" VALUES(1,1,1,0,1,1);
INSERT INTO "placement" VALUES(2,0,1,0,1,1);
INSERT INTO "placement" VALUES(2,1,1,0,1,1);
INSERT INTO "placement" VALUES(3,0,1,0,1,1);
INSERT INTO "placement" VALUES(4,0,1,0,1,1);
INSERT INTO "placement" VALUES(8,0,1,0,1,1);
INSERT INTO "placement" VALUES(9,0,1,0,1,1);
INSERT INTO "placement" VALUES(10,0,1,0,1,1);
CREATE TABLE presence (
	pilot_id INTEGER NOT NULL, 
	holding_id INTEGER NOT NULL, 
	heard FLOAT NOT NULL, 
	PRIMARY KEY (pilot_id)
);
INSERT INTO "presence" VALUES(1,1,1.7987024851796348095e+09);
CREATE TABLE probation (
	bundle_id INTEGER NOT NULL, 
	stage VARCHAR NOT NULL, 
	failure VARCHAR NOT NULL, 
	failures INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id)
);
INSERT INTO "probation" VALUES(4,'watching','exit code 1',1);
CREATE TABLE seat (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	group_id INTEGER NOT NULL, 
	pilot_id INTEGER NOT NULL, 
	ranks INTEGER NOT NULL, 
	command JSON, 
	stop_at FLOAT, 
	result JSON, 
	PRIMARY KEY (bundle_id, idx, position)
);
CREATE TABLE setting (
	name VARCHAR NOT NULL, 
	value VARCHAR NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "setting" VALUES('identity','34871158b3519cdd');
INSERT INTO "setting" VALUES('epoch','befbf00b2e7991e0');
CREATE TABLE site (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR NOT NULL, 
	owner_id INTEGER NOT NULL, 
	standing BOOLEAN NOT NULL, 
	has_agent BOOLEAN NOT NULL, 
	mode VARCHAR NOT NULL, 
	drain_by FLOAT, 
	changed FLOAT NOT NULL, 
	token_id INTEGER, 
	spec JSON NOT NULL, 
	sudo_rule VARCHAR, 
	seen JSON NOT NULL, 
	setbacks JSON NOT NULL, 
	outage VARCHAR, 
	needs_login BOOLEAN NOT NULL
);
INSERT INTO "site" VALUES(1,'cluster',1,1,0,'paused',NULL,1.79870248580553340907e+09,1,'{"name": "cluster", "kind": "slurm", "shapes": [{"cpus": 8, "walltime": 7200, "memory": null, "gpus": 0, "nodes": 1, "queue": "short", "account": null, "qos": null, "constraint": null, "reservation": null, "reservation_start": null, "reservation_end": null, "directives": [], "price": null, "watts": null, "idle_watts": null, "gpu_watts": null, "gpu_idle_watts": null, "gpu_model": null, "options": {}}], "ssh": null, "ssh_options": [], "hosts": [], "setup": null, "scratch": null, "spool": null, "image_cache": null, "shared_paths": [], "mpi": "mpiexec", "broker_url": null, "python": null, "start": null, "max_allocations": 10, "idle_timeout": 120.0, "orphan_timeout": 7200.0, "spread_after": null, "max_spend": null, "forecast": null, "carbon": null, "energy_price": null, "renewable_carbon": 40.0, "renewable_price": null, "gpu_clocks": false, "run_as": null, "users": ["alice", "bob"], "share": "trusted", "attributes": {}, "options": {}}',NULL,'{}','{}',NULL,0);
CREATE TABLE site_bundle (
	site_id INTEGER NOT NULL, 
	bundle_id INTEGER NOT NULL, 
	PRIMARY KEY (site_id, bundle_id)
);
CREATE TABLE site_rate (
	site_id INTEGER NOT NULL, 
	until FLOAT NOT NULL, 
	since FLOAT NOT NULL, 
	carbon FLOAT, 
	price FLOAT, 
	watts FLOAT NOT NULL, 
	PRIMARY KEY (site_id, until)
);
CREATE TABLE sweep (
	bundle_id INTEGER NOT NULL, 
	next INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id)
);
INSERT INTO "sweep" VALUES(6,0);
CREATE TABLE tally (
	period INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	bundle_id INTEGER NOT NULL, 
	site VARCHAR NOT NULL, 
	holder_id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	earliest FLOAT NOT NULL, 
	latest FLOAT NOT NULL, 
	attempts FLOAT NOT NULL, 
	core_seconds FLOAT NOT NULL, 
	evicted_core_seconds FLOAT NOT NULL, 
	lost_core_seconds FLOAT NOT NULL, 
	cpu_seconds FLOAT NOT NULL, 
	gpu_seconds FLOAT NOT NULL, 
	wh FLOAT NOT NULL, 
	measured_wh FLOAT NOT NULL, 
	grams FLOAT NOT NULL, 
	cost FLOAT NOT NULL, 
	unmetered_seconds FLOAT NOT NULL, 
	wh_without_carbon FLOAT NOT NULL, 
	wh_without_price FLOAT NOT NULL, 
	PRIMARY KEY (period, number, bundle_id, site, holder_id)
)
 WITHOUT ROWID

;
INSERT INTO "tally" VALUES(900,1998558,1,'local',1,1,1.79870248208324313163e+09,1.79870248225363540649e+09,2.0,1.09399999999999983368e-02,0.0,0.0,0.002,0.0,0.0,0.0,0.0,0.0,1.09399999999999983368e-02,0.0,0.0);
INSERT INTO "tally" VALUES(900,1998558,2,'local',1,1,1.79870248312533903122e+09,1.79870248316328501698e+09,2.0,0.01693,0.0,0.0,0.0027,0.0,0.0,0.0,0.0,0.0,0.01693,0.0,0.0);
INSERT INTO "tally" VALUES(900,1998558,3,'local',1,1,1.79870248333550190921e+09,1.79870248334025192261e+09,1.0,0.00475,0.0,0.0,0.0009,0.0,0.0,0.0,0.0,0.0,0.00475,0.0,0.0);
INSERT INTO "tally" VALUES(900,1998558,4,'local',1,1,1.79870248393717837328e+09,1.79870248394215846059e+09,1.0,0.00498,0.0,0.0,0.0009,0.0,0.0,0.0,0.0,0.0,0.00498,0.0,0.0);
INSERT INTO "tally" VALUES(900,1998558,8,'local',1,1,1.79870248424703669544e+09,1.79870248425163674352e+09,1.0,0.0046,0.0,0.0,0.0008,0.0,0.0,0.0,0.0,0.0,0.0046,0.0,0.0);
INSERT INTO "tally" VALUES(900,1998558,9,'local',1,1,1.79870248431188154217e+09,1.7987024844737515449e+09,1.0,0.16187,0.0,0.0,0.0021,0.0,0.0,0.0,0.0,0.0,0.16187,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,1,'local',1,1,1.79870248208324313163e+09,1.79870248225363540649e+09,2.0,1.09399999999999983368e-02,0.0,0.0,0.002,0.0,0.0,0.0,0.0,0.0,1.09399999999999983368e-02,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,2,'local',1,1,1.79870248312533903122e+09,1.79870248316328501698e+09,2.0,0.01693,0.0,0.0,0.0027,0.0,0.0,0.0,0.0,0.0,0.01693,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,3,'local',1,1,1.79870248333550190921e+09,1.79870248334025192261e+09,1.0,0.00475,0.0,0.0,0.0009,0.0,0.0,0.0,0.0,0.0,0.00475,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,4,'local',1,1,1.79870248393717837328e+09,1.79870248394215846059e+09,1.0,0.00498,0.0,0.0,0.0009,0.0,0.0,0.0,0.0,0.0,0.00498,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,8,'local',1,1,1.79870248424703669544e+09,1.79870248425163674352e+09,1.0,0.0046,0.0,0.0,0.0008,0.0,0.0,0.0,0.0,0.0,0.0046,0.0,0.0);
INSERT INTO "tally" VALUES(86400,20818,9,'local',1,1,1.79870248431188154217e+09,1.7987024844737515449e+09,1.0,0.16187,0.0,0.0,0.0021,0.0,0.0,0.0,0.0,0.0,0.16187,0.0,0.0);
CREATE TABLE task (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	group_id INTEGER NOT NULL, 
	state INTEGER NOT NULL, 
	loan INTEGER NOT NULL, 
	grants INTEGER NOT NULL, 
	pilot_id INTEGER, 
	started BOOLEAN NOT NULL, 
	attempts INTEGER NOT NULL, 
	completions INTEGER NOT NULL, 
	holds INTEGER NOT NULL, 
	hold_code INTEGER, 
	hold_subcode INTEGER, 
	first_started FLOAT, 
	since FLOAT, 
	reason VARCHAR, 
	PRIMARY KEY (bundle_id, idx)
)
 WITHOUT ROWID

;
INSERT INTO "task" VALUES(1,0,1,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248208324313163e+09,1.79870248209160304066e+09,NULL);
INSERT INTO "task" VALUES(1,1,1,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248225105547907e+09,1.79870248225363540649e+09,NULL);
INSERT INTO "task" VALUES(2,0,2,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248311916303639e+09,1.79870248316328501698e+09,NULL);
INSERT INTO "task" VALUES(2,1,2,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248312533903122e+09,1.7987024831339390278e+09,NULL);
INSERT INTO "task" VALUES(3,0,3,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248333550190921e+09,1.79870248334025192261e+09,NULL);
INSERT INTO "task" VALUES(4,0,4,5,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248393717837328e+09,1.79870248394215846059e+09,'exit code 1');
INSERT INTO "task" VALUES(5,0,5,4,0,0,NULL,0,0,0,0,15,NULL,NULL,NULL,'submitted with hold = true');
INSERT INTO "task" VALUES(6,0,6,0,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "task" VALUES(7,0,7,6,0,0,NULL,0,0,0,0,NULL,NULL,NULL,1.79870248416829037665e+09,'cancelled by alice');
INSERT INTO "task" VALUES(8,0,8,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79870248424703669544e+09,1.79870248425163674352e+09,NULL);
INSERT INTO "task" VALUES(9,0,9,4,0,1,NULL,1,1,0,1,1,NULL,1.79870248430440282825e+09,1.7987024844458832741e+09,'held by alice');
INSERT INTO "task" VALUES(10,0,10,2,1,1,1,1,1,0,0,NULL,NULL,1.79870248451903772348e+09,1.79870248451903772348e+09,NULL);
INSERT INTO "task" VALUES(11,0,11,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "task" VALUES(11,1,11,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "task" VALUES(12,0,12,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE task_group (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	bundle_id INTEGER NOT NULL, 
	"key" VARCHAR NOT NULL, 
	example INTEGER NOT NULL, 
	periodic BOOLEAN NOT NULL, 
	waiting INTEGER NOT NULL, 
	queued INTEGER NOT NULL, 
	running INTEGER NOT NULL, 
	done INTEGER NOT NULL, 
	held INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	cancelled INTEGER NOT NULL, 
	ready INTEGER NOT NULL, 
	samples INTEGER NOT NULL, 
	typical_runtime FLOAT NOT NULL, 
	longest_runtime FLOAT NOT NULL, 
	attempts INTEGER NOT NULL, 
	core_seconds FLOAT NOT NULL, 
	cpu_seconds FLOAT NOT NULL, 
	gpu_seconds FLOAT NOT NULL, 
	needs JSON NOT NULL
);
INSERT INTO "task_group" VALUES(1,1,'decd51e8c8352d8e21bbf46f7cfbea81',0,0,0,0,0,2,0,0,0,0,2,5.46999999999999916844e-03,0.00836,2,1.09399999999999983368e-02,0.002,0.0,'{"hold_after_failures": 0}');
INSERT INTO "task_group" VALUES(2,2,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,2,0,0,0,0,2,0.008465,0.0086,2,0.01693,0.0027,0.0,'{}');
INSERT INTO "task_group" VALUES(3,3,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,1,0,0,0,0,1,0.00475,0.00475,1,0.00475,0.0009,0.0,'{}');
INSERT INTO "task_group" VALUES(4,4,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,0,1,0,0,1,0.00498,0.00498,1,0.00498,0.0009,0.0,'{}');
INSERT INTO "task_group" VALUES(5,5,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,1,0,0,0,0,0.0,0.0,0,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(6,6,'44136fa355b3678a1146ad16f7e8649e',0,0,1,0,0,0,0,0,0,0,0,0.0,0.0,0,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(7,7,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,0,0,1,0,0,0.0,0.0,0,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(8,8,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,1,0,0,0,0,1,0.0046,0.0046,1,0.0046,0.0008,0.0,'{}');
INSERT INTO "task_group" VALUES(9,9,'4d66e9101f04c2eab49680e9b35dfad8',0,0,0,0,0,0,1,0,0,0,0,0.0,0.0,1,0.16187,0.0021,0.0,'{"checkpoints": true}');
INSERT INTO "task_group" VALUES(10,10,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,1,0,0,0,0,0,0,0.0,0.0,1,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(11,11,'bae594e9de5d923ea7f0f27753927b18',0,0,0,2,0,0,0,0,0,2,0,0.0,0.0,0,0.0,0.0,0.0,'{"requirements": "TARGET.Later =?= true"}');
INSERT INTO "task_group" VALUES(12,12,'bae594e9de5d923ea7f0f27753927b18',0,0,0,1,0,0,0,0,0,1,0,0.0,0.0,0,0.0,0.0,0.0,'{"requirements": "TARGET.Later =?= true"}');
CREATE TABLE token (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	digest VARCHAR NOT NULL, 
	role VARCHAR NOT NULL, 
	user_id INTEGER NOT NULL, 
	name VARCHAR, 
	created FLOAT NOT NULL, 
	used FLOAT, 
	expires FLOAT, 
	revoked FLOAT, 
	revoked_as VARCHAR, 
	parent_id INTEGER, 
	replaces INTEGER, 
	is_brokers BOOLEAN NOT NULL, 
	site_id INTEGER, 
	allocation_id INTEGER, 
	bundle_id INTEGER, 
	terms JSON, 
	UNIQUE (digest)
);
INSERT INTO "token" VALUES(1,'41476cf911f5554f02af177d8b281a750ad496c75ee76d60cf192de6370b3aa0','user',1,'broker',1.79870247875787973401e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(2,'e61fa5f6e0a00eca242605b67d326d0d651abeeb1d048b7ad8f4650e92718e61','user',2,'first',1798702479.40163,NULL,1830238479.40163,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(3,'3f90c9568ce0400520bb66fe7cfa033b68ea123c1d337c8503f460b2e51146da','user',3,'first',1.79870248000286841387e+09,NULL,1.83023848000286841388e+09,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(4,'cccaa9d81f0c5a59e8b81130092d3d1110697b7d0e92edd45963c6d2ffb81f25','user',2,NULL,1.79870248096966457371e+09,NULL,NULL,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(5,'85ccb3e4d4237069b2c9540a1ad136b981fe7fbf5abaf4c08a167a7ab384e771','user',2,NULL,1.79870248098760747912e+09,NULL,NULL,1.7987024809985809326e+09,'was revoked by alice',1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(6,'114f99618a20e470282247e600c2aebb69f8e7988f76d9e59a5b73e910389908','pilot',1,NULL,1.79870248102116632457e+09,NULL,1.80129448102116632461e+09,NULL,NULL,1,NULL,0,NULL,NULL,NULL,'{"users": null, "trusted": true}');
CREATE TABLE user (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR NOT NULL, 
	admin BOOLEAN NOT NULL, 
	disabled BOOLEAN NOT NULL, 
	group_name VARCHAR, 
	recent_cores FLOAT NOT NULL, 
	recent_at FLOAT NOT NULL, 
	stored_bytes BIGINT NOT NULL, 
	max_queued BIGINT, 
	max_stored BIGINT, 
	own_max_queued BOOLEAN NOT NULL, 
	own_max_stored BOOLEAN NOT NULL, 
	UNIQUE (name)
);
INSERT INTO "user" VALUES(1,'alice',1,0,NULL,1.63715541002354603638e-06,1.7987024844737515449e+09,102855,NULL,NULL,0,0);
INSERT INTO "user" VALUES(2,'bob',0,0,'biology',0.0,0.0,23,NULL,NULL,0,0);
INSERT INTO "user" VALUES(3,'carol',0,1,NULL,0.0,0.0,0,NULL,NULL,0,0);
CREATE TABLE user_group (
	name VARCHAR NOT NULL, 
	weight FLOAT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE INDEX ix_token_bundle_id ON token (bundle_id);
CREATE INDEX ix_token_replaces ON token (replaces);
CREATE INDEX ix_token_allocation_id ON token (allocation_id);
CREATE INDEX ix_token_user_id ON token (user_id);
CREATE INDEX ix_token_parent_id ON token (parent_id);
CREATE INDEX ix_audit_entry_token_id ON audit_entry (token_id);
CREATE INDEX ix_audit_entry_user_id ON audit_entry (user_id);
CREATE INDEX ix_audit_entry_about_id ON audit_entry (about_id);
CREATE INDEX ix_audit_entry_time ON audit_entry (time);
CREATE INDEX ix_bundle_intake ON bundle (intake);
CREATE INDEX ix_bundle_run_key ON bundle (run_key);
CREATE UNIQUE INDEX bundle_by_key ON bundle (owner_id, "key");
CREATE UNIQUE INDEX part_by_first ON part (bundle_id, first);
CREATE UNIQUE INDEX chunk_by_first ON chunk (bundle_id, first);
CREATE INDEX ix_task_group_periodic ON task_group (periodic);
CREATE INDEX task_group_unfinished ON task_group (id) WHERE waiting + queued + running + held > 0;
CREATE INDEX task_group_by_key ON task_group (bundle_id, "key");
CREATE INDEX task_group_with_work ON task_group (id) WHERE (queued > 0 OR running > 0);
CREATE INDEX task_troubled ON task (bundle_id, state, idx) WHERE state > 3;
CREATE INDEX task_ready ON task (group_id, idx) WHERE state = 1 AND loan = 0;
CREATE INDEX task_lent ON task (pilot_id, group_id, loan, state, since) WHERE loan > 0;
CREATE INDEX ix_seat_pilot_id ON seat (pilot_id);
CREATE INDEX event_unusual ON event (bundle_id, idx, id) WHERE cause > 2;
CREATE INDEX event_endings ON event (bundle_id, id) WHERE (cause = 2 OR cause = 3 OR cause = 6 OR cause = 8);
CREATE INDEX event_deliveries ON event (bundle_id, id) WHERE delivered IS NOT NULL;
CREATE INDEX event_undelivered ON event (bundle_id, id) WHERE delivered = 0;
CREATE INDEX ix_blob_use_digest ON blob_use (digest);
CREATE INDEX allocation_by_site ON allocation (site_id, ended);
CREATE INDEX ix_pilot_left ON pilot ("left");
CREATE INDEX ix_pilot_token_id ON pilot (token_id);
CREATE INDEX ix_metering_is_open ON metering (is_open);
CREATE INDEX ix_holding_allocation_id ON holding (allocation_id);
CREATE INDEX ix_presence_holding_id ON presence (holding_id);
CREATE INDEX ix_probation_stage ON probation (stage);
CREATE INDEX addition_by_first ON addition (bundle_id, first);
CREATE INDEX ix_dependency_parent_id ON dependency (parent_id);
CREATE INDEX ix_duplicate_holder_id ON duplicate (holder_id);
CREATE INDEX ix_loose_blob_upload ON loose_blob (upload);
CREATE INDEX ix_loose_blob_due ON loose_blob (due);
CREATE TRIGGER blob_added AFTER INSERT ON blob WHEN new.size IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes + new.size WHERE id = new.owner_id; END;
CREATE TRIGGER blob_deleted AFTER DELETE ON blob WHEN old.size IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes - old.size WHERE id = old.owner_id; END;
CREATE TRIGGER blob_changed AFTER UPDATE OF size ON blob WHEN old.size IS NOT NULL OR new.size IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes - old.size WHERE id = old.owner_id; UPDATE "user" SET stored_bytes = stored_bytes + new.size WHERE id = new.owner_id; END;
CREATE TRIGGER attempt_added AFTER INSERT ON attempt WHEN new.outputs IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes + length(new.outputs) WHERE new.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = new.bundle_id); END;
CREATE TRIGGER attempt_deleted AFTER DELETE ON attempt WHEN old.outputs IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes - length(old.outputs) WHERE old.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = old.bundle_id); END;
CREATE TRIGGER attempt_changed AFTER UPDATE OF outputs ON attempt WHEN old.outputs IS NOT NULL OR new.outputs IS NOT NULL BEGIN UPDATE "user" SET stored_bytes = stored_bytes - length(old.outputs) WHERE old.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = old.bundle_id); UPDATE "user" SET stored_bytes = stored_bytes + length(new.outputs) WHERE new.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = new.bundle_id); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('user',3);
INSERT INTO "sqlite_sequence" VALUES('audit_entry',29);
INSERT INTO "sqlite_sequence" VALUES('token',6);
INSERT INTO "sqlite_sequence" VALUES('pilot',1);
INSERT INTO "sqlite_sequence" VALUES('part',13);
INSERT INTO "sqlite_sequence" VALUES('task_group',12);
INSERT INTO "sqlite_sequence" VALUES('chunk',13);
INSERT INTO "sqlite_sequence" VALUES('site',1);
COMMIT;
