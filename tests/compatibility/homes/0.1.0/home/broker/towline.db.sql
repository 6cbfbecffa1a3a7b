BEGIN TRANSACTION;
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
	outputs VARCHAR, 
	PRIMARY KEY (bundle_id, idx, number)
);
INSERT INTO "attempt" VALUES(1,0,1,1.79852894598573470122e+09,'exited',0.01911,0,NULL,0.0023,NULL,NULL,NULL,'{"stdout": {"data": "c21hbGwgMAo=", "size": 8}, "files": {"digest": "06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040", "size": 33926}}');
INSERT INTO "attempt" VALUES(1,1,1,1.79852894599090170867e+09,'exited',0.0056,0,NULL,0.0008,NULL,NULL,NULL,'{"stdout": {"data": "c21hbGwgMQo=", "size": 8}}');
INSERT INTO "attempt" VALUES(2,0,1,1.79852894624729728705e+09,'exited',0.00588,0,NULL,0.001,NULL,NULL,NULL,NULL);
INSERT INTO "attempt" VALUES(3,0,1,1.79852894740113234523e+09,'exited',0.00725,1,NULL,0.0011,NULL,NULL,NULL,'{"stdout": {"data": "YXR0ZW1wdCAxCg==", "size": 10}}');
INSERT INTO "attempt" VALUES(6,0,1,1.79852894770647096637e+09,'exited',0.00221,0,NULL,0.001,NULL,NULL,NULL,'{"stdout": {"data": "dW5mZXRjaGVkCg==", "size": 10}}');
INSERT INTO "attempt" VALUES(7,0,1,1.79852894775869131087e+09,'stopped',0.17039,85,NULL,0.002,NULL,NULL,NULL,NULL);
INSERT INTO "attempt" VALUES(8,0,1,1.79852894801843357086e+09,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "audit_entry" VALUES(1,1.79852894292105841634e+09,NULL,NULL,1,'user add','alice','{"admin": true, "group": null}');
INSERT INTO "audit_entry" VALUES(2,1.79852894292105841634e+09,NULL,NULL,1,'token create','1','{"role": "user", "name": "broker"}');
INSERT INTO "audit_entry" VALUES(3,1.79852894344481372833e+09,1,1,2,'user add','bob','{"admin": false, "group": "biology"}');
INSERT INTO "audit_entry" VALUES(4,1.79852894344481372833e+09,1,1,2,'token create','2','{"role": "user", "name": "first"}');
INSERT INTO "audit_entry" VALUES(5,1.79852894402207899096e+09,1,1,3,'user add','carol','{"admin": false, "group": null}');
INSERT INTO "audit_entry" VALUES(6,1.79852894402207899096e+09,1,1,3,'token create','3','{"role": "user", "name": "first"}');
INSERT INTO "audit_entry" VALUES(7,1798528944.57985,1,1,3,'user disable','carol','{}');
INSERT INTO "audit_entry" VALUES(8,1.79852894513238930705e+09,1,1,NULL,'limit set','licences','{"amount": 3.0}');
INSERT INTO "audit_entry" VALUES(9,1.79852894527094101908e+09,1,1,2,'token create','4','{"role": "user"}');
INSERT INTO "audit_entry" VALUES(10,1.79852894528322935106e+09,1,1,2,'token create','5','{"role": "user"}');
INSERT INTO "audit_entry" VALUES(11,1.79852894529496359823e+09,1,1,2,'token revoke','5','{"stolen_for": null}');
INSERT INTO "audit_entry" VALUES(12,1.79852894531006908419e+09,1,1,NULL,'token create','6','{"role": "pilot", "users": null, "trusted": true}');
INSERT INTO "audit_entry" VALUES(13,1.79852894552137756349e+09,1,1,NULL,'submit','1','{"tasks": 2}');
INSERT INTO "audit_entry" VALUES(14,1.798528946209852457e+09,1,1,NULL,'submit','2','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(15,1.79852894701716446877e+09,1,1,NULL,'purge','2','{"force": false}');
INSERT INTO "audit_entry" VALUES(16,1.79852894736362576479e+09,1,1,NULL,'submit','3','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(17,1.79852894754166603083e+09,1,1,NULL,'submit','4','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(18,1.79852894760595178602e+09,1,1,NULL,'submit','5','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(19,1.798528947621244669e+09,1,1,NULL,'cancel','5','{}');
INSERT INTO "audit_entry" VALUES(20,1.79852894767614555362e+09,1,1,NULL,'submit','6','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(21,1.79852894773641538614e+09,1,1,NULL,'submit','7','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(22,1.79852894790990304949e+09,1,1,NULL,'hold','7','{}');
INSERT INTO "audit_entry" VALUES(23,1.79852894799620962144e+09,1,1,NULL,'submit','8','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(24,1.79852894824772095681e+09,1,1,NULL,'submit','9','{"tasks": 2}');
INSERT INTO "audit_entry" VALUES(25,1.79852894832836961744e+09,2,4,NULL,'submit','10','{"tasks": 1}');
INSERT INTO "audit_entry" VALUES(26,1.7985289495836892128e+09,1,1,NULL,'site add','cluster','{"kind": "slurm", "agent": false, "standing": true, "users": ["alice", "bob"], "share": "trusted", "run_as": null}');
CREATE TABLE blob (
	owner_id INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	size BIGINT NOT NULL, 
	data BLOB, 
	PRIMARY KEY (owner_id, digest)
);
INSERT INTO "blob" VALUES(1,'78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1',55,X'23212F62696E2F73680A6563686F20736D616C6C2024313B205B202431203D2031205D207C7C207365712037303030203E6C617267650A');
INSERT INTO "blob" VALUES(1,'06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040',33926,NULL);
INSERT INTO "blob" VALUES(1,'2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e',66,X'23212F62696E2F73680A6563686F20617474656D70742024544F574C494E455F415454454D50543B205B2024544F574C494E455F415454454D5054203D2032205D0A');
INSERT INTO "blob" VALUES(1,'018d7a40bd986634356def7b60dd5c3d5b2b643ef128b6713a4d57ace27976ad',20,X'23212F62696E2F73680A6563686F2068656C640A');
INSERT INTO "blob" VALUES(1,'494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506',25,X'23212F62696E2F73680A6563686F2063616E63656C6C65640A');
INSERT INTO "blob" VALUES(1,'f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646',25,X'23212F62696E2F73680A6563686F20756E666574636865640A');
INSERT INTO "blob" VALUES(1,'0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a',168,X'23212F62696E2F73680A5B202D65207374617465205D207C7C207B206563686F2022736176656420627920617474656D70742024544F574C494E455F415454454D505422203E73746174653B207365712037303030203E3E73746174653B20657869742038353B207D0A756E74696C205B202D65202224574F524B2F6761746522205D3B20646F20736C65657020302E313B20646F6E650A68656164202D6E20312073746174650A');
INSERT INTO "blob" VALUES(1,'e9c2e95fcf21c948942adad9c2a84a9751a34a8bce22d20513d045184950de19',34088,NULL);
INSERT INTO "blob" VALUES(1,'f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56',110,X'23212F62696E2F73680A756E74696C205B202D65202224574F524B2F63757422205D3B20646F20736C65657020302E313B20646F6E653B206563686F20617474656D70742024544F574C494E455F415454454D50543B206563686F202424203E2224574F524B2F656E646564220A');
INSERT INTO "blob" VALUES(1,'fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401',33893,NULL);
INSERT INTO "blob" VALUES(1,'6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff',12,X'736D616C6C20696E7075740A');
INSERT INTO "blob" VALUES(1,'8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b',49,X'23212F62696E2F73680A6563686F2024312024287461696C202D6E2031206C696E657329202428636174206E6F7465290A');
INSERT INTO "blob" VALUES(2,'678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e',23,X'23212F62696E2F73680A6563686F2022626F622773220A');
CREATE TABLE blob_use (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	PRIMARY KEY (bundle_id, idx, digest)
)
 WITHOUT ROWID

;
INSERT INTO "blob_use" VALUES(4,-1,'018d7a40bd986634356def7b60dd5c3d5b2b643ef128b6713a4d57ace27976ad');
INSERT INTO "blob_use" VALUES(1,0,'06acebf99ddbee96e3428b8debacf49dc7875b7d8292ae923bf6b5193906c040');
INSERT INTO "blob_use" VALUES(7,-1,'0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a');
INSERT INTO "blob_use" VALUES(3,-1,'2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e');
INSERT INTO "blob_use" VALUES(5,-1,'494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506');
INSERT INTO "blob_use" VALUES(10,-1,'678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e');
INSERT INTO "blob_use" VALUES(9,-1,'6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff');
INSERT INTO "blob_use" VALUES(1,-1,'78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1');
INSERT INTO "blob_use" VALUES(9,-1,'8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b');
INSERT INTO "blob_use" VALUES(7,0,'e9c2e95fcf21c948942adad9c2a84a9751a34a8bce22d20513d045184950de19');
INSERT INTO "blob_use" VALUES(6,-1,'f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646');
INSERT INTO "blob_use" VALUES(8,-1,'f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56');
INSERT INTO "blob_use" VALUES(9,-1,'fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401');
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
	paused BOOLEAN NOT NULL, 
	concluded BOOLEAN NOT NULL, 
	purged FLOAT, 
	emptied BOOLEAN NOT NULL, 
	notes JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "bundle" VALUES(1,1,'81e4b57f7d29f3ecf2f352ab35faae5a','fetched.sub',1.79852894552137756349e+09,1,2,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/fetched.sub", "@ROOT@/work/fetched.sh"]}');
INSERT INTO "bundle" VALUES(2,1,'2f9eb805507802a9ffb0f176c67463dc','purged.sub',1.798528946209852457e+09,1,1,0,0,NULL,0,0,1.79852894701716446877e+09,1,'{"protected": ["@ROOT@/work/purged.sub", "@ROOT@/work/purged.sh"]}');
INSERT INTO "bundle" VALUES(3,1,'f6ea3b4f3eace576ed49a3bdf8d611e1','failed.sub',1.79852894736362576479e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/failed.sub", "@ROOT@/work/failed.sh"]}');
INSERT INTO "bundle" VALUES(4,1,'308d86240a2fece3151aeb8d864c6f57','held.sub',1.79852894754166603083e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/held.sub", "@ROOT@/work/held.sh"]}');
INSERT INTO "bundle" VALUES(5,1,'ee03d568bbd85bb0bf0cda20b6a1986c','cancelled.sub',1.79852894760595178602e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/cancelled.sub", "@ROOT@/work/cancelled.sh"]}');
INSERT INTO "bundle" VALUES(6,1,'901e254b9fed75c20cb94b0c370c0709','unfetched.sub',1.79852894767614555362e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/unfetched.sub", "@ROOT@/work/unfetched.sh"]}');
INSERT INTO "bundle" VALUES(7,1,'be1dd65ca1e7f3906bc3f68c17617cac','checkpointed.sub',1.79852894773641538614e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/checkpointed.sub", "@ROOT@/work/checkpointed.sh"]}');
INSERT INTO "bundle" VALUES(8,1,'c376c16fda7ea670afbe264fac7a1a40','spooled.sub',1.79852894799620962144e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/spooled.sub", "@ROOT@/work/spooled.sh"]}');
INSERT INTO "bundle" VALUES(9,1,'8eff85fb13fc35970051f51dbbec3bfb','queued.sub',1.79852894824772095681e+09,1,2,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/queued.sub", "@ROOT@/work/queued.sh"]}');
INSERT INTO "bundle" VALUES(10,2,'aa56a7f0cb84b34d039ae11e6f4deb20','bobs.sub',1.79852894832836961744e+09,1,1,1,0,NULL,0,0,NULL,0,'{"protected": ["@ROOT@/work/bobs.sub", "@ROOT@/work/bobs.sh"]}');
CREATE TABLE checkpoint (
	bundle_id INTEGER NOT NULL, 
	idx INTEGER NOT NULL, 
	grant INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	saved FLOAT NOT NULL, 
	archives JSON NOT NULL, 
	PRIMARY KEY (bundle_id, idx)
);
INSERT INTO "checkpoint" VALUES(7,0,1,1,1.79852894784852647782e+09,'[{"digest": "e9c2e95fcf21c948942adad9c2a84a9751a34a8bce22d20513d045184950de19", "size": 34088}]');
CREATE TABLE chunk (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	bundle_id INTEGER NOT NULL, 
	part_id INTEGER NOT NULL, 
	first INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	rows JSON
);
INSERT INTO "chunk" VALUES(1,1,1,0,2,'null');
INSERT INTO "chunk" VALUES(2,2,2,0,1,'null');
INSERT INTO "chunk" VALUES(3,3,3,0,1,'null');
INSERT INTO "chunk" VALUES(4,4,4,0,1,'null');
INSERT INTO "chunk" VALUES(5,5,5,0,1,'null');
INSERT INTO "chunk" VALUES(6,6,6,0,1,'null');
INSERT INTO "chunk" VALUES(7,7,7,0,1,'null');
INSERT INTO "chunk" VALUES(8,8,8,0,1,'null');
INSERT INTO "chunk" VALUES(9,9,9,0,2,'[["a"], ["b"]]');
INSERT INTO "chunk" VALUES(10,10,10,0,1,'null');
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
INSERT INTO "event" VALUES(1,1,0,1.79852894598573470122e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(2,1,1,1.79852894599090170867e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(3,1,1,1.79852894599650168418e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(4,1,0,1.79852894604814743991e+09,2,1,NULL,NULL,NULL,1);
INSERT INTO "event" VALUES(5,2,0,1.79852894624729728705e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(6,2,0,1.79852894625317740436e+09,2,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(7,3,0,1.79852894740113234523e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(8,3,0,1.79852894740838241578e+09,3,1,'exit code 1',NULL,NULL,1);
INSERT INTO "event" VALUES(9,5,0,1.798528947621244669e+09,8,NULL,'cancelled by alice',NULL,NULL,NULL);
INSERT INTO "event" VALUES(10,6,0,1.79852894770647096637e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(11,6,0,1.79852894770868086812e+09,2,1,NULL,NULL,NULL,0);
INSERT INTO "event" VALUES(12,7,0,1.79852894775869131087e+09,1,1,NULL,NULL,NULL,NULL);
INSERT INTO "event" VALUES(13,7,0,1.79852894790990304949e+09,6,NULL,'held by alice',1,NULL,NULL);
INSERT INTO "event" VALUES(14,8,0,1.79852894801843357086e+09,1,1,NULL,NULL,NULL,NULL);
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
INSERT INTO "holding" VALUES(1,NULL,1,'local',4,0,1.79852894592323398585e+09,1.79852894592323398585e+09);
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
	PRIMARY KEY (bundle_id, idx, number)
);
CREATE TABLE part (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	bundle_id INTEGER NOT NULL, 
	first INTEGER NOT NULL, 
	size INTEGER NOT NULL, 
	template JSON NOT NULL
);
INSERT INTO "part" VALUES(1,1,0,2,'{"command": {"args": [{"$": [-1]}], "executable": "fetched.sh", "staged": true, "inputs": [{"name": "fetched.sh", "digest": "78fc840b85bbd18c34dc50558bc251c5be4c85717dd52ccaffe2d5d82a2562d1", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": {"$": ["fetched.", -1]}, "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(2,2,0,1,'{"command": {"executable": "purged.sh", "staged": true, "inputs": [{"name": "purged.sh", "digest": "9ab8fabc8c72bfa0416414631e26bd71b01f9dfae98dcf4656b1e2d78307876a", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(3,3,0,1,'{"command": {"executable": "failed.sh", "staged": true, "inputs": [{"name": "failed.sh", "digest": "2d01fc9ffcbd61ec5e8a3d1c15ef5f93964ad1a58f3e09bb2a2fe5a0be5ea80e", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "failed.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(4,4,0,1,'{"command": {"executable": "held.sh", "staged": true, "inputs": [{"name": "held.sh", "digest": "018d7a40bd986634356def7b60dd5c3d5b2b643ef128b6713a4d57ace27976ad", "kind": "program"}], "merge_streams": false}, "needs": {"hold": true, "container": false}, "delivery": {"stdout": "held.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(5,5,0,1,'{"command": {"executable": "cancelled.sh", "staged": true, "inputs": [{"name": "cancelled.sh", "digest": "494ecb6329ffd5fbdb417464bdf8f08e9d8815def6cdbcfe6a2684143878e506", "kind": "program"}], "merge_streams": false}, "needs": {"hold": true, "container": false}, "delivery": {"stdout": "cancelled.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(6,6,0,1,'{"command": {"executable": "unfetched.sh", "staged": true, "inputs": [{"name": "unfetched.sh", "digest": "f17f151d1de990a0c095eb397538b13877d4e0703c5f3fd00d3d1d154f0cf646", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "unfetched.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(7,7,0,1,'{"command": {"env": {"WORK": "@ROOT@/work"}, "outputs": [], "checkpointing": {"exit_code": 85, "files": ["state"]}, "executable": "checkpointed.sh", "staged": true, "inputs": [{"name": "checkpointed.sh", "digest": "0d0d67299e7129db61509aeb5308efa8d93c67efd7a6ef05fe18ccab0409798a", "kind": "program"}], "merge_streams": false}, "needs": {"checkpoints": true, "container": false}, "delivery": {"stdout": "checkpointed.out", "outputs": [], "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(8,8,0,1,'{"command": {"env": {"WORK": "@ROOT@/work"}, "executable": "spooled.sh", "staged": true, "inputs": [{"name": "spooled.sh", "digest": "f83463845040c9bb755481165ab3b9fd6be91a730ba1a70e0435a492ebe7be56", "kind": "program"}], "merge_streams": false}, "needs": {"container": false}, "delivery": {"stdout": "spooled.out", "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(9,9,0,2,'{"command": {"args": [{"$": [0]}], "executable": "queued.sh", "staged": true, "inputs": [{"name": "queued.sh", "digest": "8dde115a286e0584ac987ddc26d2eae9d5e6f7d4f3c35c92b7db263f3992435b", "kind": "program"}, {"name": "lines", "digest": "fc037a05c9f6dc48eead94981ffd9e94f242513eb6d81c82f2022e1a6220c401", "kind": "file"}, {"name": "note", "digest": "6a4af50bdd1e0443f93436e94f465c13aabd16f313cb62d0dd3025e416f455ff", "kind": "file"}], "merge_streams": false}, "needs": {"requirements": "TARGET.Later =?= true", "container": false}, "delivery": {"stdout": {"$": ["queued.", 0]}, "folder": "@ROOT@/work"}, "late_values": false}');
INSERT INTO "part" VALUES(10,10,0,1,'{"command": {"executable": "bobs.sh", "staged": true, "inputs": [{"name": "bobs.sh", "digest": "678813a3709772b99ff8b85b9fa671384cd78906896ebc351df4dcda6b28a25e", "kind": "program"}], "merge_streams": false}, "needs": {"requirements": "TARGET.Later =?= true", "container": false}, "delivery": {"stdout": "bobs.out", "folder": "@ROOT@/work"}, "late_values": false}');
CREATE TABLE pilot (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name VARCHAR NOT NULL, 
	token_id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	allocation_id INTEGER, 
	site VARCHAR NOT NULL, 
	host VARCHAR NOT NULL, 
	joined FLOAT NOT NULL, 
	"left" FLOAT, 
	last_sync INTEGER NOT NULL, 
	first_time_left FLOAT, 
	bound_to INTEGER, 
	description JSON NOT NULL, 
	UNIQUE (name)
);
INSERT INTO "pilot" VALUES(1,'d356f5b05a2814b37c8e6052',6,1,NULL,'local','node',1.79852894592323398585e+09,NULL,18,NULL,NULL,'{"host": "node", "account": "nobody", "resources": [4, 8589934592, 68719476736, 0], "walltime": null, "addresses": [], "containers": true, "images": ["folder", "registry", "ranks"], "mpi": true, "attributes": {}, "expressions": {}, "checks": {}, "orphan_timeout": 7200.0, "job_id": null, "shared_paths": []}');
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
INSERT INTO "placement" VALUES(3,0,1,0,1,1);
INSERT INTO "placement" VALUES(6,0,1,0,1,1);
INSERT INTO "placement" VALUES(7,0,1,0,1,1);
INSERT INTO "placement" VALUES(8,0,1,0,1,1);
CREATE TABLE presence (
	pilot_id INTEGER NOT NULL, 
	holding_id INTEGER NOT NULL, 
	heard FLOAT NOT NULL, 
	PRIMARY KEY (pilot_id)
);
INSERT INTO "presence" VALUES(1,1,1.79852894868257665635e+09);
CREATE TABLE probation (
	bundle_id INTEGER NOT NULL, 
	stage VARCHAR NOT NULL, 
	failure VARCHAR NOT NULL, 
	failures INTEGER NOT NULL, 
	PRIMARY KEY (bundle_id)
);
INSERT INTO "probation" VALUES(3,'watching','exit code 1',1);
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
INSERT INTO "setting" VALUES('identity','29b3e1824271a5ce');
INSERT INTO "setting" VALUES('epoch','1d1a97c5d13cdcc3');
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
INSERT INTO "site" VALUES(1,'cluster',1,1,0,'paused',NULL,1.7985289495836892128e+09,1,'{"name": "cluster", "kind": "slurm", "shapes": [{"cpus": 8, "walltime": 7200, "memory": null, "gpus": 0, "nodes": 1, "queue": "short", "account": null, "qos": null, "constraint": null, "reservation": null, "reservation_start": null, "reservation_end": null, "directives": [], "price": null, "options": {}}], "ssh": null, "ssh_options": [], "hosts": [], "setup": null, "scratch": null, "spool": null, "image_cache": null, "shared_paths": [], "mpi": "mpiexec", "broker_url": null, "python": null, "start": null, "max_allocations": 10, "idle_timeout": 120.0, "orphan_timeout": 7200.0, "spread_after": null, "max_spend": null, "run_as": null, "users": ["alice", "bob"], "share": "trusted", "attributes": {}, "options": {}}',NULL,'{}','{}',NULL,0);
CREATE TABLE site_bundle (
	site_id INTEGER NOT NULL, 
	bundle_id INTEGER NOT NULL, 
	PRIMARY KEY (site_id, bundle_id)
);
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
	PRIMARY KEY (period, number, bundle_id, site, holder_id)
)
 WITHOUT ROWID

;
INSERT INTO "tally" VALUES(900,1998365,1,'local',1,1,1.79852894599090170867e+09,1.79852894604814743991e+09,2.0,0.02471,0.0,0.0,0.0031,0.0);
INSERT INTO "tally" VALUES(900,1998365,2,'local',1,1,1.79852894624729728705e+09,1.79852894625317740436e+09,1.0,0.00588,0.0,0.0,0.001,0.0);
INSERT INTO "tally" VALUES(900,1998365,3,'local',1,1,1.79852894740113234523e+09,1.79852894740838241578e+09,1.0,0.00725,0.0,0.0,0.0011,0.0);
INSERT INTO "tally" VALUES(900,1998365,6,'local',1,1,1.79852894770647096637e+09,1.79852894770868086812e+09,1.0,0.00221,0.0,0.0,0.001,0.0);
INSERT INTO "tally" VALUES(900,1998365,7,'local',1,1,1798528947.75976,1.79852894793014979357e+09,1.0,0.17039,0.0,0.0,0.002,0.0);
INSERT INTO "tally" VALUES(86400,20816,1,'local',1,1,1.79852894599090170867e+09,1.79852894604814743991e+09,2.0,0.02471,0.0,0.0,0.0031,0.0);
INSERT INTO "tally" VALUES(86400,20816,2,'local',1,1,1.79852894624729728705e+09,1.79852894625317740436e+09,1.0,0.00588,0.0,0.0,0.001,0.0);
INSERT INTO "tally" VALUES(86400,20816,3,'local',1,1,1.79852894740113234523e+09,1.79852894740838241578e+09,1.0,0.00725,0.0,0.0,0.0011,0.0);
INSERT INTO "tally" VALUES(86400,20816,6,'local',1,1,1.79852894770647096637e+09,1.79852894770868086812e+09,1.0,0.00221,0.0,0.0,0.001,0.0);
INSERT INTO "tally" VALUES(86400,20816,7,'local',1,1,1798528947.75976,1.79852894793014979357e+09,1.0,0.17039,0.0,0.0,0.002,0.0);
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
INSERT INTO "task" VALUES(1,0,1,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79852894598573470122e+09,1.79852894604814743991e+09,NULL);
INSERT INTO "task" VALUES(1,1,1,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79852894599090170867e+09,1.79852894599650168418e+09,NULL);
INSERT INTO "task" VALUES(2,0,2,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79852894624729728705e+09,1.79852894625317740436e+09,NULL);
INSERT INTO "task" VALUES(3,0,3,5,0,1,NULL,1,1,1,0,NULL,NULL,1.79852894740113234523e+09,1.79852894740838241578e+09,'exit code 1');
INSERT INTO "task" VALUES(4,0,4,4,0,0,NULL,0,0,0,0,15,NULL,NULL,NULL,'submitted with hold = true');
INSERT INTO "task" VALUES(5,0,5,6,0,0,NULL,0,0,0,0,NULL,NULL,NULL,1.798528947621244669e+09,'cancelled by alice');
INSERT INTO "task" VALUES(6,0,6,3,0,1,NULL,1,1,1,0,NULL,NULL,1.79852894770647096637e+09,1.79852894770868086812e+09,NULL);
INSERT INTO "task" VALUES(7,0,7,4,0,1,NULL,1,1,0,1,1,NULL,1.79852894775869131087e+09,1.79852894790990304949e+09,'held by alice');
INSERT INTO "task" VALUES(8,0,8,2,1,1,1,1,1,0,0,NULL,NULL,1.79852894801843357086e+09,1.79852894801843357086e+09,NULL);
INSERT INTO "task" VALUES(9,0,9,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "task" VALUES(9,1,9,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "task" VALUES(10,0,10,1,0,0,NULL,0,0,0,0,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "task_group" VALUES(1,1,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,2,0,0,0,0,2,1.23549999999999979283e-02,0.01911,2,0.02471,0.0031,0.0,'{}');
INSERT INTO "task_group" VALUES(2,2,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,1,0,0,0,0,1,0.00588,0.00588,1,0.00588,0.001,0.0,'{}');
INSERT INTO "task_group" VALUES(3,3,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,0,1,0,0,1,0.00725,0.00725,1,0.00725,0.0011,0.0,'{}');
INSERT INTO "task_group" VALUES(4,4,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,1,0,0,0,0,0.0,0.0,0,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(5,5,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,0,0,0,1,0,0,0.0,0.0,0,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(6,6,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,0,1,0,0,0,0,1,0.00221,0.00221,1,0.00221,0.001,0.0,'{}');
INSERT INTO "task_group" VALUES(7,7,'4d66e9101f04c2eab49680e9b35dfad8',0,0,0,0,0,0,1,0,0,0,0,0.0,0.0,1,0.17039,0.002,0.0,'{"checkpoints": true}');
INSERT INTO "task_group" VALUES(8,8,'44136fa355b3678a1146ad16f7e8649e',0,0,0,0,1,0,0,0,0,0,0,0.0,0.0,1,0.0,0.0,0.0,'{}');
INSERT INTO "task_group" VALUES(9,9,'bae594e9de5d923ea7f0f27753927b18',0,0,0,2,0,0,0,0,0,2,0,0.0,0.0,0,0.0,0.0,0.0,'{"requirements": "TARGET.Later =?= true"}');
INSERT INTO "task_group" VALUES(10,10,'bae594e9de5d923ea7f0f27753927b18',0,0,0,1,0,0,0,0,0,1,0,0.0,0.0,0,0.0,0.0,0.0,'{"requirements": "TARGET.Later =?= true"}');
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
INSERT INTO "token" VALUES(1,'8da4dcc0c49ba524a1f8d62dfb2217d0bd72ef26b5d7323857805f84bf7cbe9e','user',1,'broker',1.79852894292105841634e+09,NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(2,'15ed879f43bd367f5f5eab54ca58b646fe0798883d929589d777519d9b9d77a4','user',2,'first',1.79852894344481372833e+09,NULL,1.83006494344481372834e+09,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(3,'f613e096445166eabc7358bd71e6d66c6e5116553a4a679444d5c4e45814ddf2','user',3,'first',1.79852894402207899096e+09,NULL,1.83006494402207899093e+09,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(4,'e342cc25e51b02e73f0abf5b449576969372758c8bc17824ea819020e03e2b16','user',2,NULL,1.79852894527094101908e+09,NULL,NULL,NULL,NULL,1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(5,'235a4c2c3dbb9dee035a46e1b20ba38413490c28844a5351580c9f682a1e7a19','user',2,NULL,1.79852894528322935106e+09,NULL,NULL,1.79852894529496359823e+09,'was revoked by alice',1,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "token" VALUES(6,'98f1a2207e8165e00ae328fc61480a88780bdd8c1c37b5ece9cb6d735ca58c94','pilot',1,NULL,1.79852894531006908419e+09,NULL,1.80112094531006908413e+09,NULL,NULL,1,NULL,0,NULL,NULL,NULL,'{"users": null, "trusted": true}');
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
INSERT INTO "user" VALUES(1,'alice',1,0,NULL,1.68825872546579197914e-06,1.79852894793014979357e+09,102739,NULL,NULL,0,0);
INSERT INTO "user" VALUES(2,'bob',0,0,'biology',0.0,0.0,23,NULL,NULL,0,0);
INSERT INTO "user" VALUES(3,'carol',0,1,NULL,0.0,0.0,0,NULL,NULL,0,0);
CREATE TABLE user_group (
	name VARCHAR NOT NULL, 
	weight FLOAT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE INDEX ix_token_user_id ON token (user_id);
CREATE INDEX ix_token_parent_id ON token (parent_id);
CREATE INDEX ix_token_bundle_id ON token (bundle_id);
CREATE INDEX ix_token_replaces ON token (replaces);
CREATE INDEX ix_token_allocation_id ON token (allocation_id);
CREATE INDEX ix_audit_entry_time ON audit_entry (time);
CREATE INDEX ix_audit_entry_token_id ON audit_entry (token_id);
CREATE INDEX ix_audit_entry_about_id ON audit_entry (about_id);
CREATE INDEX ix_audit_entry_user_id ON audit_entry (user_id);
CREATE UNIQUE INDEX bundle_by_key ON bundle (owner_id, "key");
CREATE INDEX ix_bundle_run_key ON bundle (run_key);
CREATE UNIQUE INDEX part_by_first ON part (bundle_id, first);
CREATE UNIQUE INDEX chunk_by_first ON chunk (bundle_id, first);
CREATE INDEX task_group_with_work ON task_group (id) WHERE (queued > 0 OR running > 0);
CREATE INDEX task_group_by_key ON task_group (bundle_id, "key");
CREATE INDEX task_group_unfinished ON task_group (id) WHERE waiting + queued + running + held > 0;
CREATE INDEX ix_task_group_periodic ON task_group (periodic);
CREATE INDEX task_lent ON task (pilot_id, group_id, loan, state, since) WHERE loan > 0;
CREATE INDEX task_ready ON task (group_id, idx) WHERE state = 1 AND loan = 0;
CREATE INDEX task_troubled ON task (bundle_id, state, idx) WHERE state > 3;
CREATE INDEX ix_seat_pilot_id ON seat (pilot_id);
CREATE INDEX event_deliveries ON event (bundle_id, id) WHERE delivered IS NOT NULL;
CREATE INDEX event_undelivered ON event (bundle_id, id) WHERE delivered = 0;
CREATE INDEX ix_blob_use_digest ON blob_use (digest);
CREATE INDEX allocation_by_site ON allocation (site_id, ended);
CREATE INDEX ix_pilot_token_id ON pilot (token_id);
CREATE INDEX ix_pilot_left ON pilot ("left");
CREATE INDEX ix_probation_stage ON probation (stage);
CREATE INDEX ix_holding_allocation_id ON holding (allocation_id);
CREATE INDEX ix_presence_holding_id ON presence (holding_id);
CREATE TRIGGER blob_added AFTER INSERT ON blob BEGIN UPDATE user SET stored_bytes = stored_bytes + new.size WHERE id = new.owner_id; END;
CREATE TRIGGER blob_deleted AFTER DELETE ON blob BEGIN UPDATE user SET stored_bytes = stored_bytes - old.size WHERE id = old.owner_id; END;
CREATE TRIGGER blob_changed AFTER UPDATE OF size ON blob BEGIN UPDATE user SET stored_bytes = stored_bytes - old.size WHERE id = old.owner_id; UPDATE user SET stored_bytes = stored_bytes + new.size WHERE id = new.owner_id; END;
CREATE TRIGGER attempt_added AFTER INSERT ON attempt BEGIN UPDATE user SET stored_bytes = stored_bytes + length(new.outputs) WHERE new.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = new.bundle_id); END;
CREATE TRIGGER attempt_deleted AFTER DELETE ON attempt BEGIN UPDATE user SET stored_bytes = stored_bytes - length(old.outputs) WHERE old.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = old.bundle_id); END;
CREATE TRIGGER attempt_changed AFTER UPDATE OF outputs ON attempt BEGIN UPDATE user SET stored_bytes = stored_bytes - length(old.outputs) WHERE old.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = old.bundle_id); UPDATE user SET stored_bytes = stored_bytes + length(new.outputs) WHERE new.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = new.bundle_id); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('user',3);
INSERT INTO "sqlite_sequence" VALUES('audit_entry',26);
INSERT INTO "sqlite_sequence" VALUES('token',6);
INSERT INTO "sqlite_sequence" VALUES('part',10);
INSERT INTO "sqlite_sequence" VALUES('chunk',10);
INSERT INTO "sqlite_sequence" VALUES('task_group',10);
INSERT INTO "sqlite_sequence" VALUES('pilot',1);
INSERT INTO "sqlite_sequence" VALUES('site',1);
COMMIT;
