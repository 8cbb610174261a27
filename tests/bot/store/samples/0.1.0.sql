BEGIN TRANSACTION;
CREATE TABLE wavegate_acts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	topic INTEGER NOT NULL, 
	source TEXT NOT NULL, 
	act TEXT NOT NULL, 
	CONSTRAINT wavegate_acts_once UNIQUE (topic, source)
);
INSERT INTO "wavegate_acts" VALUES(1,1,'review/1/approved/','{"kind":"approve","via":"review","person":{"id":4,"login":"reviewer"},"at":"2027-01-04T13:33:35Z","timed":true,"member":"","shown":1,"roots":[],"reason":"","seal":null,"ended":null,"spent":["net"],"id":0}');
INSERT INTO "wavegate_acts" VALUES(2,3,'comment/14/0/','{"kind":"reject","via":"command","person":{"id":5,"login":"second"},"at":"2027-01-04T13:33:40Z","timed":true,"member":null,"shown":null,"roots":[],"reason":"Not yet","seal":null,"ended":null,"spent":[],"id":0}');
CREATE TABLE wavegate_applied (
	repo TEXT NOT NULL, 
	root TEXT NOT NULL, 
	landing TEXT NOT NULL, 
	PRIMARY KEY (repo, root)
);
INSERT INTO "wavegate_applied" VALUES('gitea:acme/infra1','net','{"kind":"merge","branch":"main","before":"6d9315cead8a67303db0e6cf278f4d358af340bb","commit":"0806d3762ecae351124fad71c82d915516c95c88","tree":"0806d3762ecae351124fad71c82d915516c95c88","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","topic":1,"writers":[],"id":1,"remedy":null}');
CREATE TABLE wavegate_board (
	topic INTEGER NOT NULL, 
	repo TEXT NOT NULL, 
	phase TEXT NOT NULL, 
	since DATETIME NOT NULL, 
	card TEXT NOT NULL, 
	gates TEXT NOT NULL, 
	PRIMARY KEY (topic)
);
INSERT INTO "wavegate_board" VALUES(1,'gitea:acme/infra1','done','2027-01-04 13:33:36.126137','{"change":"pull/1","title":"Change","author":"author","url":"http://127.0.0.1:55249/acme/infra1/pulls/1","phase":"done","statuses":[{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to create","url":"http://127.0.0.1:55249/acme/infra1/pulls/1"},{"context":"wavegate/apply","state":"success","description":"Applied 1 root","url":"http://127.0.0.1:55249/acme/infra1/pulls/1"}],"next_steps":[]}','[]');
INSERT INTO "wavegate_board" VALUES(2,'gitea:acme/infra1','waiting','2027-01-04 13:33:37.995545','{"change":"pull/2","title":"Change","author":"author","url":"http://127.0.0.1:55249/acme/infra1/pulls/2","phase":"waiting","statuses":[{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to update","url":"http://127.0.0.1:55249/acme/infra1/pulls/2"},{"context":"wavegate/apply","state":"pending","description":"Waiting for /wavegate approve wave 1 e2fcce71bfda","url":"http://127.0.0.1:55249/acme/infra1/pulls/2"}],"next_steps":["A maintainer who did not write this change must comment `/wavegate approve wave 1 e2fcce71bfda`."]}','[{"member":"","wave":1,"digest":"e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce","decision":{"state":"waiting","guarded":["db"],"reviewed":[],"denied":[],"rejected_by":[],"emergency":false,"acts":[]},"report":"- ⏳ Approvals: 0 of 1.\n- Written by `author`, who cannot approve it."}]');
INSERT INTO "wavegate_board" VALUES(3,'gitea:acme/infra1','stopped','2027-01-04 13:33:40.311327','{"change":"pull/3","title":"Change","author":"author","url":"http://127.0.0.1:55249/acme/infra1/pulls/3","phase":"stopped","statuses":[{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to update","url":"http://127.0.0.1:55249/acme/infra1/pulls/3"},{"context":"wavegate/approval","state":"failure","description":"Rejected by second","url":"http://127.0.0.1:55249/acme/infra1/pulls/3"}],"next_steps":["Rejected by `second`, who can comment `/wavegate approve 468f3d390ddc` or `/wavegate revoke`."]}','[{"member":"","wave":null,"digest":"468f3d390ddc300fd4e303a55a32092e2074493737e2837f124597b199bb7349","decision":{"state":"rejected","guarded":["net"],"reviewed":[],"denied":[],"rejected_by":["second"],"emergency":false,"acts":[]},"report":"- ⏳ Approvals: 0 of 1.\n- Rejected by `second`: Not yet\n- Written by `author`, who cannot approve it."}]');
INSERT INTO "wavegate_board" VALUES(4,'gitea:acme/infra1','waiting','2027-01-04 13:33:40.924739','{"change":"issue/4","title":"Drift","author":null,"url":null,"phase":"waiting","statuses":[],"next_steps":["A maintainer who did not write this change must comment `/wavegate approve wave 1 5a28876fb927`."]}','[{"member":"repair-3","wave":1,"digest":"5a28876fb92795d5c099cfe964582918ee26094a58175f8c513c146da3ec69fc","decision":{"state":"waiting","guarded":["app"],"reviewed":[],"denied":[],"rejected_by":[],"emergency":false,"acts":[]},"report":"- ⏳ Approvals: 0 of 1."}]');
CREATE TABLE wavegate_branches (
	repo TEXT NOT NULL, 
	name TEXT NOT NULL, 
	cursor TEXT NOT NULL, 
	moved_at DATETIME NOT NULL, 
	stray TEXT, 
	stray_since DATETIME, 
	PRIMARY KEY (repo, name)
);
INSERT INTO "wavegate_branches" VALUES('gitea:acme/infra1','main','68bb94dc7588caa13cd761723edae8aca8582507','2027-01-04 13:33:37.599218',NULL,NULL);
CREATE TABLE wavegate_chores (
	name TEXT NOT NULL, 
	done_at DATETIME NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE wavegate_comments (
	topic INTEGER NOT NULL, 
	comment INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	handled BOOLEAN NOT NULL, 
	PRIMARY KEY (topic, comment)
);
INSERT INTO "wavegate_comments" VALUES(3,14,'{"id":14,"author":{"id":5,"login":"second"},"body":"/wavegate reject Not yet","created_at":"2027-01-04T13:33:40Z","updated_at":"2027-01-04T13:33:40Z"}',1);
CREATE TABLE wavegate_deliveries (
	repo TEXT NOT NULL, 
	delivery TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (repo, delivery)
);
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','5dd8cfd7-712f-45eb-952d-ba924b8b2b3f','2027-01-04 13:33:33.114010');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','eaee423b-10b4-48f3-a759-77214a844d43','2027-01-04 13:33:33.119606');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','cec59a63-6b72-445a-9474-f9f3bb66af8f','2027-01-04 13:33:35.157231');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','659360c9-f48f-4817-b2c8-99462120ced8','2027-01-04 13:33:35.425558');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','d67e6b04-3ae1-4184-81ad-4006d484cc2f','2027-01-04 13:33:35.592095');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','26e7b7bc-1379-49c3-afe0-e89421b02b34','2027-01-04 13:33:36.765676');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','f4a5ee31-1f89-4cd1-b01c-bad2f6e3a305','2027-01-04 13:33:36.769490');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','83db273a-a0d1-48f8-8f05-1775f1ab0de6','2027-01-04 13:33:37.568607');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','6516ee30-32b9-4c3a-871e-c86cffeb8af9','2027-01-04 13:33:37.582967');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','14b03761-7509-449b-be53-6ca1a03da336','2027-01-04 13:33:38.617260');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','d363374f-ba17-4f1e-8199-bc25a357ad70','2027-01-04 13:33:38.623211');
INSERT INTO "wavegate_deliveries" VALUES('gitea:acme/infra1','4791dd96a7928ea1f91cae85207ab7de45241e2d10e48ba53967d2a6680a7e8e','2027-01-04 13:33:40.169194');
CREATE TABLE wavegate_landings (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	topic INTEGER NOT NULL, 
	landing TEXT NOT NULL
);
INSERT INTO "wavegate_landings" VALUES(1,'gitea:acme/infra1',1,'{"kind":"merge","branch":"main","before":"6d9315cead8a67303db0e6cf278f4d358af340bb","commit":"0806d3762ecae351124fad71c82d915516c95c88","tree":"0806d3762ecae351124fad71c82d915516c95c88","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","topic":1,"writers":[],"id":0,"remedy":null}');
INSERT INTO "wavegate_landings" VALUES(2,'gitea:acme/infra1',2,'{"kind":"merge","branch":"main","before":"0806d3762ecae351124fad71c82d915516c95c88","commit":"68bb94dc7588caa13cd761723edae8aca8582507","tree":"68bb94dc7588caa13cd761723edae8aca8582507","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","topic":2,"writers":[],"id":0,"remedy":null}');
INSERT INTO "wavegate_landings" VALUES(3,'gitea:acme/infra1',4,'{"kind":"repair","branch":"main","before":"68bb94dc7588caa13cd761723edae8aca8582507","commit":"68bb94dc7588caa13cd761723edae8aca8582507","tree":"68bb94dc7588caa13cd761723edae8aca8582507","patch":"b99e191c1f5185bdbc3b72a57be92e9a3b72e57e83c9ba25cbd2bfa7b291a84f","topic":4,"writers":[],"id":3,"remedy":{"kind":"root","name":"app","rule":"restore","command":[],"since":0}}');
CREATE TABLE wavegate_ledger (
	chain TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	hash TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	change TEXT, 
	line TEXT NOT NULL, 
	PRIMARY KEY (chain, seq)
);
INSERT INTO "wavegate_ledger" VALUES('keys',1,'6046b057904e38c54ab15eca790c2fe3e98478e83613fb28cfb56f3ec94c20e9','key',NULL,'{"at":"2027-01-04T13:33:32.504912Z","chain":"keys","change":null,"data":{"summary":"Signing key 1 is in force"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"key","people":[],"prev":null,"roots":[],"seq":1,"hash":"6046b057904e38c54ab15eca790c2fe3e98478e83613fb28cfb56f3ec94c20e9","signature":"181f27435ffa5b93d9bb6801b46a502d79ac404362c8df13688c749dd1f879d49e068dc9607c07212da038f57efeed10224404d8bf780c0d145d456c2bf9080d"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',1,'f0f5b6dd43fe099c9ece234488dcaf31987b7747fd3ff9b812536236431619d9','baseline',NULL,'{"at":"2027-01-04T13:33:32.640713Z","chain":"gitea:acme/infra1","change":null,"data":{"branch":"main","commit":"6d9315cead8a67303db0e6cf278f4d358af340bb","summary":"Baseline of main is 6d9315cead8a67303db0e6cf278f4d358af340bb"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"baseline","people":[],"prev":null,"roots":[],"seq":1,"hash":"f0f5b6dd43fe099c9ece234488dcaf31987b7747fd3ff9b812536236431619d9","signature":"6ec28ac87492112e601b982ea703b46b0587be30e30b47b0e7965c327b0f7cdea1d2a4c3c3bb7f10093ae3451499a39ac77f1b468e139d14e2912542600b0308"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',2,'b0c283ae8a14cec3af7cc46455d8d5c8dca225c3d97ffc3ed880090ec1078ff1','rules',NULL,'{"at":"2027-01-04T13:33:32.640713Z","chain":"gitea:acme/infra1","change":null,"data":{"commit":"6d9315cead8a67303db0e6cf278f4d358af340bb","files":{".wavegate/keep":"22930e87b82a1abeff280e32db3eb3a5f5966a87f79b4a5ede24b84bf7340a09","wavegate.yml":"184517544e4b4814ea94f117847a6cf46cbae9746049865de2ea2970e17abfa3"},"summary":"The rules of 6d9315cead8a67303db0e6cf278f4d358af340bb are in force: they are the baseline''s"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"rules","people":[],"prev":"f0f5b6dd43fe099c9ece234488dcaf31987b7747fd3ff9b812536236431619d9","roots":[],"seq":2,"hash":"b0c283ae8a14cec3af7cc46455d8d5c8dca225c3d97ffc3ed880090ec1078ff1","signature":"56df931cbceb8da14240d04a003d087caccfe9f50c9569e9bd1e65f5d9eff40d3b866c7125c9be37039697e71328da3b3e9c0f3afb48ec58db2b2c06c5b1290d"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',3,'5d81a3a8032d805bc3bd0bab6e8fbbd76b0efd2b0c3a76a67026fa84f29b1efe','plan','pull/1','{"at":"2027-01-04T13:33:34.181825Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"plans":{"net":{"changes":[{"action":"create","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":null,"leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"moved_from":null,"object_id":null,"tainted":false,"type":"terraform_data"}]}},"shown":{"at":"2027-01-04T13:33:34Z","base":"6d9315cead8a67303db0e6cf278f4d358af340bb","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","id":1,"member":"","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","rollout":null,"target":"main","wave":null},"summary":"Showed plan cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"plan","people":[],"prev":"b0c283ae8a14cec3af7cc46455d8d5c8dca225c3d97ffc3ed880090ec1078ff1","roots":["net"],"seq":3,"hash":"5d81a3a8032d805bc3bd0bab6e8fbbd76b0efd2b0c3a76a67026fa84f29b1efe","signature":"45285be79e962d4167adc926272dfe907931483507a77aa5fd311ddc767d040c405446d71e6f5abcc87f95d45a55e63739163b553ffb1bb74df78bdd5d78d600"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',4,'abf3581a5d0e880e7bac5c060c7ec5884aacb4bdb70bda982044308bdce79ecd','act','pull/1','{"at":"2027-01-04T13:33:35.241107Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"act":{"at":"2027-01-04T13:33:35Z","ended":null,"id":1,"kind":"approve","member":"","person":{"id":4,"login":"reviewer"},"reason":"","roots":[],"seal":null,"shown":1,"spent":[],"timed":true,"via":"review"},"summary":"reviewer: approve by review"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"act","people":["reviewer"],"prev":"5d81a3a8032d805bc3bd0bab6e8fbbd76b0efd2b0c3a76a67026fa84f29b1efe","roots":["net"],"seq":4,"hash":"abf3581a5d0e880e7bac5c060c7ec5884aacb4bdb70bda982044308bdce79ecd","signature":"52a57de349129fdd29bacedb9f852dbd17ec69c6d0bc9c1962ec6d70fed0ee1f19cafcce95257ef38612e4377f888d2274534aae803ca8b13c6883a73f9f240d"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',5,'9980d756481aec0ceeb0595ce8c64b001ef87b26dbdfec32b8b629cc025c7b5e','gate','pull/1','{"at":"2027-01-04T13:33:35.260726Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"decision":{"acts":[{"by":"reviewer","id":1,"result":"counted"}],"denied":[],"emergency":false,"guarded":["net"],"rejected_by":[],"reviewed":["net"],"state":"open"},"facts":{"acts":[{"at":"2027-01-04T13:33:35Z","ended":null,"id":1,"kind":"approve","member":"","person":{"id":4,"login":"reviewer"},"reason":"","roots":[],"seal":null,"shown":1,"spent":[],"timed":true,"via":"review"}],"bots":[],"change":"pull/1","direct":false,"directory":{"roles":{},"teams":{}},"earlier":[],"floor":[],"forge":"gitea","landed":false,"lifetime":1209600,"now":"2027-01-04T13:33:35.248863Z","overriders":[],"patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","problems":[],"repo":"acme/infra1","rollout":null,"roots":[{"changes":{"changes":[{"action":"create","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":null,"leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"moved_from":null,"object_id":null,"tainted":false,"type":"terraform_data"}]},"extra_rules":[],"findings":[],"holdings":[],"labels":["net"],"name":"net","owners":[],"policy":"always"}],"rules":[],"shown":{"1":{"at":"2027-01-04T13:33:34Z","base":"6d9315cead8a67303db0e6cf278f4d358af340bb","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","id":1,"member":"","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","rollout":null,"target":"main","wave":null}},"shown_plans":{"1":{"net":{"changes":[{"action":"create","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":null,"leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"moved_from":null,"object_id":null,"tainted":false,"type":"terraform_data"}]}}},"signers":"","standings":{"4":{"access":"write","is_bot":false}},"target":"main","wave":null,"writers":[{"commit":null,"email":null,"person":{"id":3,"login":"author"},"way":"opened"}]},"summary":"The plan: gate open"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"gate","people":["author","reviewer"],"prev":"abf3581a5d0e880e7bac5c060c7ec5884aacb4bdb70bda982044308bdce79ecd","roots":["net"],"seq":5,"hash":"9980d756481aec0ceeb0595ce8c64b001ef87b26dbdfec32b8b629cc025c7b5e","signature":"e264b0964598ea81f31694da36abda216bf337d688dfde3be29c799490c17ae6ad1542d81e440f96f556d18cf38b6583b17ab69e20ffe6002703b52593651f07"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',6,'4046c188b8c7602ae328d7247e7b5a86471af5cd5db308db112fe4643d16b197','merge','pull/1','{"at":"2027-01-04T13:33:35.657265Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"before":"6d9315cead8a67303db0e6cf278f4d358af340bb","branch":"main","commit":"0806d3762ecae351124fad71c82d915516c95c88","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","summary":"0806d3762ecae351124fad71c82d915516c95c88 landed on main by merge","writers":["author"]},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"merge","people":["author"],"prev":"9980d756481aec0ceeb0595ce8c64b001ef87b26dbdfec32b8b629cc025c7b5e","roots":["net"],"seq":6,"hash":"4046c188b8c7602ae328d7247e7b5a86471af5cd5db308db112fe4643d16b197","signature":"57cfb5a70cafb94e0708a2aa8ef8598eac98625689bbe8bb430210eadd0262ab4c982fa40989a1d952d73ab3fe28d95a77c4145bbb895404b33424f57de2ce00"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',7,'589cb2342364c502fcdb42b8b45a588632370854c8f5adeb3ce5ee11b3c6010a','gate','pull/1','{"at":"2027-01-04T13:33:36.020285Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"decision":{"acts":[{"by":"reviewer","id":1,"result":"counted"}],"denied":[],"emergency":false,"guarded":["net"],"rejected_by":[],"reviewed":["net"],"state":"open"},"facts":{"acts":[{"at":"2027-01-04T13:33:35Z","ended":null,"id":1,"kind":"approve","member":"","person":{"id":4,"login":"reviewer"},"reason":"","roots":[],"seal":null,"shown":1,"spent":[],"timed":true,"via":"review"}],"bots":[],"change":"pull/1","direct":false,"directory":{"roles":{},"teams":{}},"earlier":[],"floor":[],"forge":"gitea","landed":true,"lifetime":1209600,"now":"2027-01-04T13:33:36.009047Z","overriders":[],"patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","problems":[],"repo":"acme/infra1","rollout":1,"roots":[{"changes":{"changes":[{"action":"create","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":null,"leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"moved_from":null,"object_id":null,"tainted":false,"type":"terraform_data"}]},"extra_rules":[],"findings":[],"holdings":[],"labels":["net"],"name":"net","owners":[],"policy":"always"}],"rules":[],"shown":{"1":{"at":"2027-01-04T13:33:34Z","base":"6d9315cead8a67303db0e6cf278f4d358af340bb","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","id":1,"member":"","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","rollout":null,"target":"main","wave":null}},"shown_plans":{"1":{"net":{"changes":[{"action":"create","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":null,"leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"moved_from":null,"object_id":null,"tainted":false,"type":"terraform_data"}]}}},"signers":"","standings":{"4":{"access":"write","is_bot":false}},"target":"main","wave":1,"writers":[{"commit":null,"email":null,"person":{"id":3,"login":"author"},"way":"opened"}]},"summary":"Wave 1: gate open"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"gate","people":["author","reviewer"],"prev":"4046c188b8c7602ae328d7247e7b5a86471af5cd5db308db112fe4643d16b197","roots":["net"],"seq":7,"hash":"589cb2342364c502fcdb42b8b45a588632370854c8f5adeb3ce5ee11b3c6010a","signature":"4126c4fb5b9cde7887cf5b1f7fff8f17a0697a608231b7295fdec217df3b480bf47360f12c68ffe3dada65926a445588350cae59f5e4d1e739dc29a0075bdb01"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',8,'a8352df33d172f59a68ba533960ed629fc2d8149aebddbad3851ed21475447ba','apply','pull/1','{"at":"2027-01-04T13:33:36.025364Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"acts":[1],"before_merge":false,"commit":"0806d3762ecae351124fad71c82d915516c95c88","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","outcome":"started","summary":"net at 0806d3762ecae351124fad71c82d915516c95c88: started"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"apply","people":["reviewer"],"prev":"589cb2342364c502fcdb42b8b45a588632370854c8f5adeb3ce5ee11b3c6010a","roots":["net"],"seq":8,"hash":"a8352df33d172f59a68ba533960ed629fc2d8149aebddbad3851ed21475447ba","signature":"22dd61fc5b93bbf75ffe5876e40ac362c3c5c3dcbc1fb5a77e86d9d1caf86a5b762a607b0fe03e67290d111800de28d319e163a4cff72a3f7dbc8017fadb3407"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',9,'dfdce93248a769ac62ccc43e0157fc717ec9915f86d22a92822fb0dd2281c8f6','apply','pull/1','{"at":"2027-01-04T13:33:36.094220Z","chain":"gitea:acme/infra1","change":"pull/1","data":{"acts":[1],"before_merge":false,"commit":"0806d3762ecae351124fad71c82d915516c95c88","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","outcome":"applied","summary":"net at 0806d3762ecae351124fad71c82d915516c95c88: applied"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"apply","people":["reviewer"],"prev":"a8352df33d172f59a68ba533960ed629fc2d8149aebddbad3851ed21475447ba","roots":["net"],"seq":9,"hash":"dfdce93248a769ac62ccc43e0157fc717ec9915f86d22a92822fb0dd2281c8f6","signature":"a9ec5d07a9be0d3873a26705e357125a7dffbd785393d26b790a0ad453a7084d112adfab37222b8edec8db2da69a85129abed9600237ecb0c2fc06a4caeaac07"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',10,'e0c8a133f4008244a0f7b693b60bceec12511fa1653e0b5270c9f52851418f7f','plan','pull/2','{"at":"2027-01-04T13:33:37.014238Z","chain":"gitea:acme/infra1","change":"pull/2","data":{"plans":{"db":{"changes":[{"action":"update","address":"file","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"","leaves":[[["value"],"\"one\"","\"two\""]],"moved_from":null,"object_id":null,"tainted":false,"type":"file"}]}},"shown":{"at":"2027-01-04T13:33:36Z","base":"0806d3762ecae351124fad71c82d915516c95c88","digest":"e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce","id":2,"member":"","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","rollout":null,"target":"main","wave":null},"summary":"Showed plan e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"plan","people":[],"prev":"dfdce93248a769ac62ccc43e0157fc717ec9915f86d22a92822fb0dd2281c8f6","roots":["db"],"seq":10,"hash":"e0c8a133f4008244a0f7b693b60bceec12511fa1653e0b5270c9f52851418f7f","signature":"38cd35eab9ae9192e2f007a67c1323978901bd3123de1c0593c3009c074cd35829da3ab5a8b41c2c49300bb52f5ff98b1ef7fec9b1ad7d9cc619ff9d9022610f"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',11,'6d7052c793263f150d33e07bdd294b7bfb9a9866fe3fb77126097056f3c09f01','merge','pull/2','{"at":"2027-01-04T13:33:37.743022Z","chain":"gitea:acme/infra1","change":"pull/2","data":{"before":"0806d3762ecae351124fad71c82d915516c95c88","branch":"main","commit":"68bb94dc7588caa13cd761723edae8aca8582507","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","summary":"68bb94dc7588caa13cd761723edae8aca8582507 landed on main by merge","writers":["author"]},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"merge","people":["author"],"prev":"e0c8a133f4008244a0f7b693b60bceec12511fa1653e0b5270c9f52851418f7f","roots":["db"],"seq":11,"hash":"6d7052c793263f150d33e07bdd294b7bfb9a9866fe3fb77126097056f3c09f01","signature":"7407af9f11625d8d85e3908c7e3bc60b668f56779b11bef79c395e1e67268c95533f0c4d8a8d48f6bb161d218fe2f0eb2ec3b551c0d097efcab3f0951659a20f"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',12,'7d847c38098b4ab5a76a9f1beffe8d65f3eb3b5f7a09b3a7f5dad3c6f74e003a','gate','pull/2','{"at":"2027-01-04T13:33:37.965957Z","chain":"gitea:acme/infra1","change":"pull/2","data":{"decision":{"acts":[],"denied":[],"emergency":false,"guarded":["db"],"rejected_by":[],"reviewed":[],"state":"waiting"},"facts":{"acts":[],"bots":[],"change":"pull/2","direct":false,"directory":{"roles":{},"teams":{}},"earlier":[],"floor":[],"forge":"gitea","landed":true,"lifetime":1209600,"now":"2027-01-04T13:33:37.962039Z","overriders":[],"patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","problems":[],"repo":"acme/infra1","rollout":2,"roots":[{"changes":{"changes":[{"action":"update","address":"file","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"","leaves":[[["value"],"\"one\"","\"two\""]],"moved_from":null,"object_id":null,"tainted":false,"type":"file"}]},"extra_rules":[],"findings":[],"holdings":[],"labels":["db"],"name":"db","owners":[],"policy":"always"}],"rules":[],"shown":{},"shown_plans":{},"signers":"","standings":{},"target":"main","wave":1,"writers":[{"commit":null,"email":null,"person":{"id":3,"login":"author"},"way":"opened"}]},"summary":"Wave 1: gate waiting"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"gate","people":["author"],"prev":"6d7052c793263f150d33e07bdd294b7bfb9a9866fe3fb77126097056f3c09f01","roots":["db"],"seq":12,"hash":"7d847c38098b4ab5a76a9f1beffe8d65f3eb3b5f7a09b3a7f5dad3c6f74e003a","signature":"cd9bc7b7dec1f03b764da74b6d4d2e59a623dbdeac0ec401dee6e43e4948280af32b20c20cd4796bdfb24b9f630c9df90f2a69ccb9482088e384b4daef1f4900"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',13,'aec13848dafe45a0f550287fd09b36d174875caf2c8a4c2685ce1b1da2e4a031','plan','pull/2','{"at":"2027-01-04T13:33:38.051256Z","chain":"gitea:acme/infra1","change":"pull/2","data":{"plans":{"db":{"changes":[{"action":"update","address":"file","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"","leaves":[[["value"],"\"one\"","\"two\""]],"moved_from":null,"object_id":null,"tainted":false,"type":"file"}]}},"shown":{"at":"2027-01-04T13:33:38Z","base":"68bb94dc7588caa13cd761723edae8aca8582507","digest":"e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce","id":3,"member":"","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","rollout":2,"target":"main","wave":1},"summary":"Showed wave 1 e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"plan","people":[],"prev":"7d847c38098b4ab5a76a9f1beffe8d65f3eb3b5f7a09b3a7f5dad3c6f74e003a","roots":["db"],"seq":13,"hash":"aec13848dafe45a0f550287fd09b36d174875caf2c8a4c2685ce1b1da2e4a031","signature":"a5ecf561b4eef9106bc236526bc703348a9cc42ebbc278a1fcf5f3e7c96942d2f179598f980285b78bc3c9c6a830a2a22b373c461877b1acec0090b71e957104"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',14,'e8dc028b95be78f414b10954494d010dec11312a2f8aecb9fd35324790bda539','plan','pull/3','{"at":"2027-01-04T13:33:39.086241Z","chain":"gitea:acme/infra1","change":"pull/3","data":{"plans":{"net":{"changes":[{"action":"update","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"9bd272eb 826a21fe91068892059d","leaves":[[["input"],"\"two\"","\"three\""],[["output"],"\"two\"","unknown"]],"moved_from":null,"object_id":"236120dc-e3aa-3881-bf16-2760a0ae18bc","tainted":false,"type":"terraform_data"}]}},"shown":{"at":"2027-01-04T13:33:39Z","base":"68bb94dc7588caa13cd761723edae8aca8582507","digest":"468f3d390ddc300fd4e303a55a32092e2074493737e2837f124597b199bb7349","id":4,"member":"","patch":"b8cdeefa74800230c54ef5da08792a142a25d64e108eea9ff6d8642feafe975b","rollout":null,"target":"main","wave":null},"summary":"Showed plan 468f3d390ddc300fd4e303a55a32092e2074493737e2837f124597b199bb7349"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"plan","people":[],"prev":"aec13848dafe45a0f550287fd09b36d174875caf2c8a4c2685ce1b1da2e4a031","roots":["net"],"seq":14,"hash":"e8dc028b95be78f414b10954494d010dec11312a2f8aecb9fd35324790bda539","signature":"d21193cb4e150b835def1d20c38544ad8db46ebb9ff12376743a0918ce50946cd536d53d86888452c900e5357a1bdaad8dda50feedec0412a6c71e040e67f600"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',15,'05195c91b07cbb6519411187f373b27a702c71dbbd5080b06d5ccf1500620e1e','act','pull/3','{"at":"2027-01-04T13:33:40.294703Z","chain":"gitea:acme/infra1","change":"pull/3","data":{"act":{"at":"2027-01-04T13:33:40Z","ended":null,"id":2,"kind":"reject","member":null,"person":{"id":5,"login":"second"},"reason":"Not yet","roots":[],"seal":null,"shown":null,"spent":[],"timed":true,"via":"command"},"summary":"second: reject by command"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"act","people":["second"],"prev":"e8dc028b95be78f414b10954494d010dec11312a2f8aecb9fd35324790bda539","roots":[],"seq":15,"hash":"05195c91b07cbb6519411187f373b27a702c71dbbd5080b06d5ccf1500620e1e","signature":"46e722a02de6e0c0494fb1b19cae6330ee32013905a4cf0ef8be374a571c884685cfc21d25f65a2a8caa070a6fe94639ab96a8bd85c83fdafb63789c406a8104"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',16,'68eacf6620464a718144d36b9b358513777272692e36d25e75b4a30598670e21','gate','pull/3','{"at":"2027-01-04T13:33:40.307663Z","chain":"gitea:acme/infra1","change":"pull/3","data":{"decision":{"acts":[],"denied":[],"emergency":false,"guarded":["net"],"rejected_by":["second"],"reviewed":[],"state":"rejected"},"facts":{"acts":[{"at":"2027-01-04T13:33:40Z","ended":null,"id":2,"kind":"reject","member":null,"person":{"id":5,"login":"second"},"reason":"Not yet","roots":[],"seal":null,"shown":null,"spent":[],"timed":true,"via":"command"}],"bots":[],"change":"pull/3","direct":false,"directory":{"roles":{},"teams":{}},"earlier":[],"floor":[],"forge":"gitea","landed":false,"lifetime":1209600,"now":"2027-01-04T13:33:40.305156Z","overriders":[],"patch":"b8cdeefa74800230c54ef5da08792a142a25d64e108eea9ff6d8642feafe975b","problems":[],"repo":"acme/infra1","rollout":null,"roots":[{"changes":{"changes":[{"action":"update","address":"terraform_data.this","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"9bd272eb 826a21fe91068892059d","leaves":[[["input"],"\"two\"","\"three\""],[["output"],"\"two\"","unknown"]],"moved_from":null,"object_id":"236120dc-e3aa-3881-bf16-2760a0ae18bc","tainted":false,"type":"terraform_data"}]},"extra_rules":[],"findings":[],"holdings":[],"labels":["net"],"name":"net","owners":[],"policy":"always"}],"rules":[],"shown":{},"shown_plans":{},"signers":"","standings":{"5":{"access":"write","is_bot":false}},"target":"main","wave":null,"writers":[{"commit":null,"email":null,"person":{"id":3,"login":"author"},"way":"opened"}]},"summary":"The plan: gate rejected"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"gate","people":["author","second"],"prev":"05195c91b07cbb6519411187f373b27a702c71dbbd5080b06d5ccf1500620e1e","roots":["net"],"seq":16,"hash":"68eacf6620464a718144d36b9b358513777272692e36d25e75b4a30598670e21","signature":"52923eacd3398ffb8374947509c6c33112893763614865a5bdb3078a4794b2d2bbd46c2a7579e87e53b06b48baf023889f93ba6fb4ff8bf360a09f3c772dd10f"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',17,'9dd4b32091f68f51517f54c4b9686bb7010bd6cc2d4abc0e97b1f10ef242d964','drift','drift/4','{"at":"2027-01-04T13:33:40.703855Z","chain":"gitea:acme/infra1","change":"drift/4","data":{"dial":"apply","observed":[{"action":"change","commit":"68bb94dc7588caa13cd761723edae8aca8582507","destructive":false,"detail":"","digest":"cafeeb950963542e0f499036234f7fac391ff3e5a5d6291a460b2e911f8121e8","kind":"root","name":"app","repairs":0,"restraint":null,"rule":"restore","state":"drifted"},{"commit":"68bb94dc7588caa13cd761723edae8aca8582507","kind":"root","name":"db","state":"unapplied"},{"commit":"0806d3762ecae351124fad71c82d915516c95c88","kind":"root","name":"net","state":"in-sync"}],"problems":[],"scheduled":false,"summary":"Tick 1: 1 drifted, 1 merged but not applied, 1 in sync","tick":1},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"drift","people":[],"prev":"68eacf6620464a718144d36b9b358513777272692e36d25e75b4a30598670e21","roots":["app","db","net"],"seq":17,"hash":"9dd4b32091f68f51517f54c4b9686bb7010bd6cc2d4abc0e97b1f10ef242d964","signature":"c2d74bc2f715de63d4b26de3b017769a59ccc0d281142b8007606ffc5fe14b3c5956c62859d1ea68848e540610fd74561771b6ea4f3d4f6292b523a37c292307"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',18,'f07a56c55340861f7694ff7e29da80801cc929a973cf1695f74051fab4be5d56','issue','issue/4','{"at":"2027-01-04T13:33:40.805440Z","chain":"gitea:acme/infra1","change":"issue/4","data":{"summary":"issue/4 tracks drift","was":"drift/4"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"issue","people":[],"prev":"9dd4b32091f68f51517f54c4b9686bb7010bd6cc2d4abc0e97b1f10ef242d964","roots":[],"seq":18,"hash":"f07a56c55340861f7694ff7e29da80801cc929a973cf1695f74051fab4be5d56","signature":"daf9a9c4b8708096fb7a87ec3c33ec4139a16ce6be70658d80ebd9cde07853c7637198965c64494bbac50dc87a482f147f517de1ecb254ce8446c412868b8609"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',19,'79ef11ccecfaa89c5a84f3cc081e886f7082ee226f973ab15019d6354a2cb2fb','gate','issue/4','{"at":"2027-01-04T13:33:40.875487Z","chain":"gitea:acme/infra1","change":"issue/4","data":{"decision":{"acts":[],"denied":[],"emergency":false,"guarded":["app"],"rejected_by":[],"reviewed":[],"state":"waiting"},"facts":{"acts":[],"bots":[],"change":"issue/4","direct":false,"directory":{"roles":{},"teams":{}},"earlier":[],"floor":[],"forge":"gitea","landed":true,"lifetime":1209600,"now":"2027-01-04T13:33:40.873276Z","overriders":[],"patch":"b99e191c1f5185bdbc3b72a57be92e9a3b72e57e83c9ba25cbd2bfa7b291a84f","problems":[],"repo":"acme/infra1","rollout":3,"roots":[{"changes":{"changes":[{"action":"update","address":"file","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"","leaves":[[["value"],"\"meddled\"","\"one\""]],"moved_from":null,"object_id":null,"tainted":false,"type":"file"}]},"extra_rules":[],"findings":[],"holdings":[],"labels":["app","app"],"name":"app","owners":[],"policy":"always"}],"rules":[],"shown":{},"shown_plans":{},"signers":"","standings":{},"target":"main","wave":1,"writers":[]},"summary":"Wave 1: gate waiting"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"gate","people":[],"prev":"f07a56c55340861f7694ff7e29da80801cc929a973cf1695f74051fab4be5d56","roots":["app"],"seq":19,"hash":"79ef11ccecfaa89c5a84f3cc081e886f7082ee226f973ab15019d6354a2cb2fb","signature":"076a888cc7f708fabd453be63a44b1206575a1aea7a834f7d72cc11c98e33be1ca83738fd359deaa0f7131faf28215f14466c43026ea8bad055efbacaa8aba0f"}');
INSERT INTO "wavegate_ledger" VALUES('gitea:acme/infra1',20,'9dcc18c321e3bdbf8a9e7d88ab8e77a9664dc5a37d522748b9b24b49d55b6e12','plan','issue/4','{"at":"2027-01-04T13:33:40.944722Z","chain":"gitea:acme/infra1","change":"issue/4","data":{"plans":{"app":{"changes":[{"action":"update","address":"file","create_first":false,"deposed":null,"forced_by":[],"import_id":null,"kept":"","leaves":[[["value"],"\"meddled\"","\"one\""]],"moved_from":null,"object_id":null,"tainted":false,"type":"file"}]}},"shown":{"at":"2027-01-04T13:33:40Z","base":"68bb94dc7588caa13cd761723edae8aca8582507","digest":"5a28876fb92795d5c099cfe964582918ee26094a58175f8c513c146da3ec69fc","id":5,"member":"repair-3","patch":"b99e191c1f5185bdbc3b72a57be92e9a3b72e57e83c9ba25cbd2bfa7b291a84f","rollout":3,"target":"main","wave":1},"summary":"Showed wave 1 5a28876fb92795d5c099cfe964582918ee26094a58175f8c513c146da3ec69fc"},"format":1,"key":"ed25519:49513af39da296de3636097708f9ee4cfa31122aa848b0623af0764ab9cfb0dc","kind":"plan","people":[],"prev":"79ef11ccecfaa89c5a84f3cc081e886f7082ee226f973ab15019d6354a2cb2fb","roots":["app"],"seq":20,"hash":"9dcc18c321e3bdbf8a9e7d88ab8e77a9664dc5a37d522748b9b24b49d55b6e12","signature":"b7d4c0b340cc0620d094f9833f15c0ec939f7d004b245176ba43a1025ba8488046d01b6d33b94b027603e7c8f3cc217a9b11352d7b4debe10342ec3f023ac002"}');
CREATE TABLE wavegate_locks (
	repo TEXT NOT NULL, 
	identity TEXT NOT NULL, 
	topic INTEGER NOT NULL, 
	PRIMARY KEY (repo, identity)
);
CREATE TABLE wavegate_logs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	run TEXT NOT NULL, 
	repo TEXT NOT NULL, 
	topic INTEGER NOT NULL, 
	stage TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT wavegate_logs_once UNIQUE (run)
);
INSERT INTO "wavegate_logs" VALUES(1,'d9f7c9a67c744e53b59321045a4c842d','gitea:acme/infra1',1,'plan','net','2027-01-04 13:33:34.515761','$ tofu init -input=false -no-color

Initializing the backend...

Successfully configured the backend "http"! OpenTofu will automatically
use this backend unless the backend configuration changes.

Initializing provider plugins...
- terraform.io/builtin/terraform is built in to OpenTofu

OpenTofu has been successfully initialized!
$ tofu plan -input=false -no-color -lock=false -out=clear-0tk2ga4b/draft/plan
Plan: 1 to add, 0 to change, 0 to destroy.
$ tofu show -json -no-color clear-0tk2ga4b/given/plan');
INSERT INTO "wavegate_logs" VALUES(2,'6561bbdec3e1457786acd8658a7a2794','gitea:acme/infra1',1,'plan','net','2027-01-04 13:33:36.091772','$ tofu init -input=false -no-color

Initializing the backend...

Successfully configured the backend "http"! OpenTofu will automatically
use this backend unless the backend configuration changes.

Initializing provider plugins...
- terraform.io/builtin/terraform is built in to OpenTofu

OpenTofu has been successfully initialized!
$ tofu plan -input=false -no-color -lock=false -out=clear-ic5tnjl1/draft/plan
Plan: 1 to add, 0 to change, 0 to destroy.
$ tofu show -json -no-color clear-ic5tnjl1/given/plan');
INSERT INTO "wavegate_logs" VALUES(3,'05a12e6fdab047a2a2049b8bf7ea0b58','gitea:acme/infra1',1,'apply','net','2027-01-04 13:33:36.091772','terraform_data.this: Creating...
terraform_data.this: Creation complete after 0s [id=236120dc-e3aa-3881-bf16-2760a0ae18bc]

Apply complete! Resources: 1 added, 0 changed, 0 destroyed.');
INSERT INTO "wavegate_logs" VALUES(4,'f0c52f73e81c4cd7bb83756aa50dea0b','gitea:acme/infra1',2,'plan','db','2027-01-04 13:33:37.523692','$ keep plan');
INSERT INTO "wavegate_logs" VALUES(5,'fb8ae06834ec4c649851497980f81bd7','gitea:acme/infra1',2,'plan','db','2027-01-04 13:33:38.530454','$ keep plan');
INSERT INTO "wavegate_logs" VALUES(6,'e31eb7e4fbdc407e883a871327873b8c','gitea:acme/infra1',3,'plan','net','2027-01-04 13:33:39.535457','$ tofu init -input=false -no-color

Initializing the backend...

Successfully configured the backend "http"! OpenTofu will automatically
use this backend unless the backend configuration changes.

Initializing provider plugins...
- terraform.io/builtin/terraform is built in to OpenTofu

OpenTofu has been successfully initialized!
$ tofu plan -input=false -no-color -lock=false -out=clear-x6ud4nqf/draft/plan
terraform_data.this: Refreshing state...
Plan: 0 to add, 1 to change, 0 to destroy.
$ tofu show -json -no-color clear-x6ud4nqf/given/plan');
INSERT INTO "wavegate_logs" VALUES(7,'fafefb7d6164496588b022edec771be3','gitea:acme/infra1',4,'plan','app','2027-01-04 13:33:41.541585','$ keep plan');
CREATE TABLE wavegate_messages (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	topic INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	body TEXT NOT NULL, 
	is_reply BOOLEAN NOT NULL, 
	state TEXT NOT NULL, 
	CONSTRAINT wavegate_messages_once UNIQUE (topic, "key")
);
INSERT INTO "wavegate_messages" VALUES(1,1,'end/1/0','✅ **Applied** `net`.

<sub>Ledger head: line 9, `dfdce93248a769ac62ccc43e0157fc717ec9915f86d22a92822fb0dd2281c8f6`</sub>',0,'sent');
INSERT INTO "wavegate_messages" VALUES(2,2,'wait/3/waiting','**Wave 1 is waiting** to apply `db`: 1 to update. The note shows the plan.

A maintainer who did not write this change must comment `/wavegate approve wave 1 e2fcce71bfda`.',0,'sent');
INSERT INTO "wavegate_messages" VALUES(3,3,'reply/14','@second This change is rejected, and will not apply until you approve it or comment `/wavegate revoke`.',1,'sent');
INSERT INTO "wavegate_messages" VALUES(4,4,'wait/5/waiting','**Wave 1 of `repair-3` is waiting** to apply `app`: 1 to update. The note shows the plan.

A maintainer who did not write this change must comment `/wavegate approve wave 1 5a28876fb927`.',0,'sent');
CREATE TABLE wavegate_notes (
	topic INTEGER NOT NULL, 
	member TEXT NOT NULL, 
	comment INTEGER, 
	checksum TEXT, 
	PRIMARY KEY (topic, member)
);
INSERT INTO "wavegate_notes" VALUES(1,'',2,'fbb29173dcfb83f9cd14ddebb75c2d60dbd2302559474e3b2a950195fa547931');
INSERT INTO "wavegate_notes" VALUES(2,'',8,'a677997469cc9481f38005e5da49349beb031d4edef4cf8b19e67f2319ec6dfe');
INSERT INTO "wavegate_notes" VALUES(3,'',13,'f9ff264b8accea9b9403b72f770706d657b5389682a60d8f3eb92cbff77054f9');
INSERT INTO "wavegate_notes" VALUES(4,'drift',16,'40c48162b1d5a2baa88b0586a58ffb923fc123202cb09c49e4c6e84e396035c7');
INSERT INTO "wavegate_notes" VALUES(4,'repair-3',17,'2fb8376b3ad2ff59b68413726d5adfb4d2cfa3129e1b2ca5691463ada97e8c1c');
CREATE TABLE wavegate_notices (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	topic INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	channel INTEGER NOT NULL, 
	identifier TEXT NOT NULL, 
	notice TEXT, 
	state TEXT NOT NULL, 
	at DATETIME NOT NULL, 
	attempts INTEGER NOT NULL, 
	due DATETIME NOT NULL, 
	CONSTRAINT wavegate_notices_once UNIQUE (topic, "key", channel)
);
INSERT INTO "wavegate_notices" VALUES(1,'gitea:acme/infra1',1,'finished/1/1',0,'msg_14f1874418e54fb59ecfcff60a36a36b',NULL,'noted','2027-01-04 13:33:36.127357',0,'2027-01-04 13:33:36.127357');
INSERT INTO "wavegate_notices" VALUES(2,'gitea:acme/infra1',2,'waiting/3/waiting',0,'msg_21adea5ff9e142a9a49592fad0349bd2',NULL,'noted','2027-01-04 13:33:37.998955',0,'2027-01-04 13:33:37.998955');
INSERT INTO "wavegate_notices" VALUES(3,'gitea:acme/infra1',4,'waiting/5/waiting',0,'msg_149332120d884c1b82ed85b51a8331ed',NULL,'noted','2027-01-04 13:33:40.927578',0,'2027-01-04 13:33:40.927578');
CREATE TABLE wavegate_observations (
	repo TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	observation TEXT NOT NULL, 
	PRIMARY KEY (repo, kind, name)
);
INSERT INTO "wavegate_observations" VALUES('gitea:acme/infra1','root','app','{"root":"app","state":"drifted","changes":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"meddled\"","\"one\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]},"commit":"68bb94dc7588caa13cd761723edae8aca8582507","at":"2027-01-04T13:33:40.515095Z","message":"","decision":{"action":"change","rule":"restore","restraint":null,"detail":""},"reads":0,"repairs":0,"stale":false}');
INSERT INTO "wavegate_observations" VALUES('gitea:acme/infra1','root','db','{"root":"db","state":"unapplied","changes":{"changes":[]},"commit":"68bb94dc7588caa13cd761723edae8aca8582507","at":"2027-01-04T13:33:40.515160Z","message":"A change has yet to apply in full, so there is no commit to compare it with.","decision":null,"reads":0,"repairs":0,"stale":false}');
INSERT INTO "wavegate_observations" VALUES('gitea:acme/infra1','root','net','{"root":"net","state":"in-sync","changes":{"changes":[]},"commit":"0806d3762ecae351124fad71c82d915516c95c88","at":"2027-01-04T13:33:40.697920Z","message":"","decision":null,"reads":0,"repairs":0,"stale":false}');
CREATE TABLE wavegate_plans (
	topic INTEGER NOT NULL, 
	root TEXT NOT NULL, 
	generation INTEGER NOT NULL, 
	"plan" TEXT NOT NULL, 
	inputs TEXT, 
	outputs BLOB, 
	at DATETIME NOT NULL, 
	PRIMARY KEY (topic, root)
);
INSERT INTO "wavegate_plans" VALUES(1,'net',1,'{"state":"planned","changes":{"changes":[{"address":"terraform_data.this","type":"terraform_data","action":"create","leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":null}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false}','6aa1cafd60af34d996aced7b22e1ed767a1a0ead3df25a06afafa712df634a5e022a27c8b6a63da82c67e2c8c5265b1ea930c5f3c9d27356be087b16a91aec47',X'67414141414142724F352D756C4256426D41666F624848455A324E4A655477577A65685A4433644D7377636B765157464871613641534361677947754E45647A4D556672703666596943766545416E5671684843304767336377344B554E584577513D3D','2027-01-04 13:33:33.863264');
INSERT INTO "wavegate_plans" VALUES(2,'db',1,'{"state":"planned","changes":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"one\"","\"two\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false}','cad7a8ba3799225b66a919a3518a7203bcd3435147c35a15e261b7b721939aaf24973b9a2535a402979efc43f485153ddf902485d86adfd8a29386193283bbf8',X'67414141414142724F352D774D634151744F2D364456496D72495066664873725F34516456355839654C7475556775387042446F4A70767A685649725F4A5F48545431324D2D30366356744578447231755A5462426B6D38464F7539727A317431413D3D','2027-01-04 13:33:36.884487');
INSERT INTO "wavegate_plans" VALUES(3,'net',1,'{"state":"planned","changes":{"changes":[{"address":"terraform_data.this","type":"terraform_data","action":"update","leaves":[[["input"],"\"two\"","\"three\""],[["output"],"\"two\"","unknown"]],"object_id":"236120dc-e3aa-3881-bf16-2760a0ae18bc","create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":"9bd272eb 826a21fe91068892059d"}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false}','b6ef9eee16df526537dac949d8fdd188a6c62f9764542037546912f767de8191137d92637c01890f653c81ffdd364cd46b87d3c9edac21412d534cc921e6081d',X'67414141414142724F352D7A57734433496B4D4B746C707245582D4852777479444E49504C42553550546E414D51306761373568705567453538645A42645737717A30495432563264394B55344B6B337A5038684D7333345F546E6B754F352D54673D3D','2027-01-04 13:33:38.755542');
CREATE TABLE wavegate_proposals (
	topic INTEGER NOT NULL, 
	generation INTEGER NOT NULL, 
	proposal TEXT NOT NULL, 
	PRIMARY KEY (topic)
);
INSERT INTO "wavegate_proposals" VALUES(1,1,'{"generation":1,"head":"dab4abffcc774b842e373a40d03e75ac4579851d","target":"main","base":"6d9315cead8a67303db0e6cf278f4d358af340bb","since":"2027-01-04T13:33:32Z","state":"planned","rules":1,"scope":{"base":"6d9315cead8a67303db0e6cf278f4d358af340bb","tree":"3a82972dce9dfd422e9a5712964143bf781fe520","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","targets":{"net":{"root":{"name":"net","dir":"net","tool":null,"version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[],"apply":[],"plan_fallbacks":[],"per_wave":false,"state":"http://127.0.0.1:33535/net","reads":["net/main.tf"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["net"],"files":["net/main.tf"],"touched":true,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["net","net"]]}},"unread":[],"read_prose":[],"rules_adrift":false},"problems":[]}');
INSERT INTO "wavegate_proposals" VALUES(2,1,'{"generation":1,"head":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69","target":"main","base":"0806d3762ecae351124fad71c82d915516c95c88","since":"2027-01-04T13:33:36Z","state":"planned","rules":1,"scope":{"base":"0806d3762ecae351124fad71c82d915516c95c88","tree":"6b0b21bc56e184a66e422119ad909d6e391235b2","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","targets":{"db":{"root":{"name":"db","dir":"db","tool":"command","version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[".wavegate/keep","plan"],"apply":[".wavegate/keep","apply"],"plan_fallbacks":[],"per_wave":false,"state":null,"reads":[".wavegate/keep","db/want"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["db"],"files":["db/want"],"touched":true,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["db","db"]]}},"unread":[],"read_prose":[],"rules_adrift":false},"problems":[]}');
INSERT INTO "wavegate_proposals" VALUES(3,1,'{"generation":1,"head":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5","target":"main","base":"68bb94dc7588caa13cd761723edae8aca8582507","since":"2027-01-04T13:33:38Z","state":"planned","rules":1,"scope":{"base":"68bb94dc7588caa13cd761723edae8aca8582507","tree":"b90c71da904e3d7e22ca9c7ff5fc5bc6f2427b21","patch":"b8cdeefa74800230c54ef5da08792a142a25d64e108eea9ff6d8642feafe975b","targets":{"net":{"root":{"name":"net","dir":"net","tool":null,"version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[],"apply":[],"plan_fallbacks":[],"per_wave":false,"state":"http://127.0.0.1:33535/net","reads":["net/main.tf"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["net"],"files":["net/main.tf"],"touched":true,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["net","net"]]}},"unread":[],"read_prose":[],"rules_adrift":false},"problems":[]}');
CREATE TABLE wavegate_pushes (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	place TEXT NOT NULL, 
	push TEXT NOT NULL, 
	at DATETIME NOT NULL
);
INSERT INTO "wavegate_pushes" VALUES(1,'gitea:acme/infra1','branch/change-1','{"branch":"change-1","pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","after":"dab4abffcc774b842e373a40d03e75ac4579851d"}','2027-01-04 13:33:33.114010');
INSERT INTO "wavegate_pushes" VALUES(2,'gitea:acme/infra1','branch/main','{"branch":"main","pusher":{"id":7,"login":"admin"},"before":"6d9315cead8a67303db0e6cf278f4d358af340bb","after":"0806d3762ecae351124fad71c82d915516c95c88"}','2027-01-04 13:33:35.592095');
INSERT INTO "wavegate_pushes" VALUES(3,'gitea:acme/infra1','branch/change-2','{"branch":"change-2","pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","after":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69"}','2027-01-04 13:33:36.765676');
INSERT INTO "wavegate_pushes" VALUES(4,'gitea:acme/infra1','branch/main','{"branch":"main","pusher":{"id":7,"login":"admin"},"before":"0806d3762ecae351124fad71c82d915516c95c88","after":"68bb94dc7588caa13cd761723edae8aca8582507"}','2027-01-04 13:33:37.582967');
INSERT INTO "wavegate_pushes" VALUES(5,'gitea:acme/infra1','branch/change-3','{"branch":"change-3","pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","after":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5"}','2027-01-04 13:33:38.617260');
CREATE TABLE wavegate_releases (
	repo TEXT NOT NULL, 
	identity TEXT NOT NULL, 
	landing INTEGER NOT NULL, 
	applies INTEGER NOT NULL, 
	PRIMARY KEY (repo, identity)
);
INSERT INTO "wavegate_releases" VALUES('gitea:acme/infra1','net',1,1);
INSERT INTO "wavegate_releases" VALUES('gitea:acme/infra1','state:http://127.0.0.1:33535/net',1,1);
CREATE TABLE wavegate_replicas (
	replica TEXT NOT NULL, 
	term TEXT NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (replica)
);
CREATE TABLE wavegate_repos (
	repo TEXT NOT NULL, 
	default_branch TEXT NOT NULL, 
	seen_at DATETIME NOT NULL, 
	PRIMARY KEY (repo)
);
INSERT INTO "wavegate_repos" VALUES('gitea:acme/infra1','main','2027-01-04 13:33:32.640713');
CREATE TABLE wavegate_restored (
	repo TEXT NOT NULL, 
	PRIMARY KEY (repo)
);
CREATE TABLE wavegate_rollouts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	landing INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	rollout TEXT NOT NULL
);
INSERT INTO "wavegate_rollouts" VALUES(1,'gitea:acme/infra1',1,'done','{"landing":1,"member":"","record":false,"early":false,"state":"done","waves":[{"roots":["net"],"stage":null,"tier":0}],"gate":null,"message":"","cancelled_by":null,"recorded":null,"runs":0,"id":1,"repair":false}');
INSERT INTO "wavegate_rollouts" VALUES(2,'gitea:acme/infra1',2,'waiting','{"landing":2,"member":"","record":false,"early":false,"state":"waiting","waves":[{"roots":["db"],"stage":null,"tier":0}],"gate":3,"message":"","cancelled_by":null,"recorded":null,"runs":1,"id":2,"repair":false}');
INSERT INTO "wavegate_rollouts" VALUES(3,'gitea:acme/infra1',3,'waiting','{"landing":3,"member":"repair-3","record":false,"early":false,"state":"waiting","waves":[{"roots":["app"],"stage":null,"tier":0}],"gate":5,"message":"","cancelled_by":null,"recorded":null,"runs":1,"id":3,"repair":true}');
CREATE TABLE wavegate_rulesets (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	files TEXT NOT NULL, 
	landing INTEGER
);
INSERT INTO "wavegate_rulesets" VALUES(1,'gitea:acme/infra1','6d9315cead8a67303db0e6cf278f4d358af340bb','{".wavegate/keep":"IyEvYmluL3NoCiMgQSBwbGFubmVyIHRoYXQga2VlcHMgb25lIGZpbGUgYXMgYHdhbnRgIHNheXMuICJwcmVjaW91cyIgY2FuIG9ubHkgYmUgcmVwbGFjZWQsIGFuZCAidW5yZWFkYWJsZSIgZmFpbHMgdGhlIHBsYW4uCmZpbGU9IiRTSEFSRUQvJFdBVkVHQVRFX1JPT1QiClsgIiQxIiA9IGFwcGx5IF0gJiYgZXhlYyBjcCB3YW50ICIkZmlsZSIKaGF2ZT0kKGNhdCAiJGZpbGUiKSB3YW50PSQoY2F0IHdhbnQpIGFjdGlvbj11cGRhdGUKWyAiJGhhdmUiID0gdW5yZWFkYWJsZSBdICYmIHsgZWNobyAiY2Fubm90IHJlYWQgJFdBVkVHQVRFX1JPT1Q6IHMzY3JldC1kZXRhaWwiOyBleGl0IDE7IH0KWyAiJGhhdmUiID0gcHJlY2lvdXMgXSAmJiBhY3Rpb249cmVwbGFjZQpjaGFuZ2U9J3siYWRkcmVzcyI6ICJmaWxlIiwgInR5cGUiOiAiZmlsZSIsICJhY3Rpb24iOiAiJyRhY3Rpb24nIiwgImJlZm9yZSI6ICInJGhhdmUnIiwgImFmdGVyIjogIickd2FudCcifScKWyAiJGhhdmUiID0gIiR3YW50IiBdICYmIGNoYW5nZT0KZWNobyAie1wiY2hhbmdlc1wiOiBbJGNoYW5nZV19IiA-ICIkV0FWRUdBVEVfUExBTiIK","wavegate.yml":"eyJyb290cyI6IFt7ImRpciI6ICJhcHAiLCAicGxhbiI6IFsiLndhdmVnYXRlL2tlZXAiLCAicGxhbiJdLCAiYXBwbHkiOiBbIi53YXZlZ2F0ZS9rZWVwIiwgImFwcGx5Il19LCB7ImRpciI6ICJkYiIsICJwbGFuIjogWyIud2F2ZWdhdGUva2VlcCIsICJwbGFuIl0sICJhcHBseSI6IFsiLndhdmVnYXRlL2tlZXAiLCAiYXBwbHkiXX1dLCAiZHJpZnQiOiB7ImRpYWwiOiAiYXBwbHkiLCAicnVsZXMiOiBbeyJpZCI6ICJyZXN0b3JlIiwgIndoZW4iOiAidHJ1ZSIsICJ0aGVuIjogInJlcGFpciJ9XX19"}',NULL);
CREATE TABLE wavegate_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT wavegate_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "wavegate_schema" VALUES('0001');
CREATE TABLE wavegate_showings (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	topic INTEGER NOT NULL, 
	shown TEXT NOT NULL, 
	plans TEXT NOT NULL, 
	decision TEXT
);
INSERT INTO "wavegate_showings" VALUES(1,1,'{"id":1,"member":"","digest":"cc0295e00d08dc9b6243261ad3d85f2ae01bc9231aaa486c2b3ac0be8d2820f5","patch":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c","target":"main","base":"6d9315cead8a67303db0e6cf278f4d358af340bb","wave":null,"rollout":null,"at":"2027-01-04T13:33:34Z"}','{"net":{"changes":[{"address":"terraform_data.this","type":"terraform_data","action":"create","leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":null}]}}','5cb19929002b15c2afd930538a3c0baecdb5fe52df9721c48bde84bf55247440');
INSERT INTO "wavegate_showings" VALUES(2,2,'{"id":2,"member":"","digest":"e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","target":"main","base":"0806d3762ecae351124fad71c82d915516c95c88","wave":null,"rollout":null,"at":"2027-01-04T13:33:36Z"}','{"db":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"one\"","\"two\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]}}',NULL);
INSERT INTO "wavegate_showings" VALUES(3,2,'{"id":3,"member":"","digest":"e2fcce71bfda4ccf1c61424215dc04458bb94889843d002e3ba2b4c7943e33ce","patch":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6","target":"main","base":"68bb94dc7588caa13cd761723edae8aca8582507","wave":1,"rollout":2,"at":"2027-01-04T13:33:38Z"}','{"db":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"one\"","\"two\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]}}','7f73d8ba5b2a7706868b0a6dc387919af6b20977b86b0902cca69ff1b063149e');
INSERT INTO "wavegate_showings" VALUES(4,3,'{"id":4,"member":"","digest":"468f3d390ddc300fd4e303a55a32092e2074493737e2837f124597b199bb7349","patch":"b8cdeefa74800230c54ef5da08792a142a25d64e108eea9ff6d8642feafe975b","target":"main","base":"68bb94dc7588caa13cd761723edae8aca8582507","wave":null,"rollout":null,"at":"2027-01-04T13:33:39Z"}','{"net":{"changes":[{"address":"terraform_data.this","type":"terraform_data","action":"update","leaves":[[["input"],"\"two\"","\"three\""],[["output"],"\"two\"","unknown"]],"object_id":"236120dc-e3aa-3881-bf16-2760a0ae18bc","create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":"9bd272eb 826a21fe91068892059d"}]}}','d685f461edf38e0a82546abac91635d2ced5894ec5ed90f9c41786227864da70');
INSERT INTO "wavegate_showings" VALUES(5,4,'{"id":5,"member":"repair-3","digest":"5a28876fb92795d5c099cfe964582918ee26094a58175f8c513c146da3ec69fc","patch":"b99e191c1f5185bdbc3b72a57be92e9a3b72e57e83c9ba25cbd2bfa7b291a84f","target":"main","base":"68bb94dc7588caa13cd761723edae8aca8582507","wave":1,"rollout":3,"at":"2027-01-04T13:33:40Z"}','{"app":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"meddled\"","\"one\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]}}','bf27f44ee4b3a333b3505db1d5e9543833d57076cb3c99765501992dd5d983b7');
CREATE TABLE wavegate_statuses (
	repo TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	context TEXT NOT NULL, 
	status TEXT NOT NULL, 
	PRIMARY KEY (repo, "commit", context)
);
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','dab4abffcc774b842e373a40d03e75ac4579851d','wavegate/approval','{"context":"wavegate/approval","state":"success","description":"Approved by reviewer","url":"http://127.0.0.1:55249/acme/infra1/pulls/1"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','dab4abffcc774b842e373a40d03e75ac4579851d','wavegate/plan','{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to create","url":"http://127.0.0.1:55249/acme/infra1/pulls/1"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','0806d3762ecae351124fad71c82d915516c95c88','wavegate/apply','{"context":"wavegate/apply","state":"success","description":"Applied 1 root","url":"http://127.0.0.1:55249/acme/infra1/pulls/1"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','4493eb62ddba930ee1a82ad46ae9af3577bb5a69','wavegate/approval','{"context":"wavegate/approval","state":"pending","description":"Approvals are missing: 0 of 1 rule met","url":"http://127.0.0.1:55249/acme/infra1/pulls/2"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','4493eb62ddba930ee1a82ad46ae9af3577bb5a69','wavegate/plan','{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to update","url":"http://127.0.0.1:55249/acme/infra1/pulls/2"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','68bb94dc7588caa13cd761723edae8aca8582507','wavegate/apply','{"context":"wavegate/apply","state":"pending","description":"Waiting for /wavegate approve wave 1 e2fcce71bfda","url":"http://127.0.0.1:55249/acme/infra1/pulls/2"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','83abafdfdeed8093d1f6ee609387cb4b0aeed0e5','wavegate/approval','{"context":"wavegate/approval","state":"failure","description":"Rejected by second","url":"http://127.0.0.1:55249/acme/infra1/pulls/3"}');
INSERT INTO "wavegate_statuses" VALUES('gitea:acme/infra1','83abafdfdeed8093d1f6ee609387cb4b0aeed0e5','wavegate/plan','{"context":"wavegate/plan","state":"success","description":"Planned 1 root: 1 to update","url":"http://127.0.0.1:55249/acme/infra1/pulls/3"}');
CREATE TABLE wavegate_steps (
	rollout INTEGER NOT NULL, 
	root TEXT NOT NULL, 
	repo TEXT NOT NULL, 
	landing INTEGER NOT NULL, 
	step TEXT NOT NULL, 
	touched BOOLEAN NOT NULL, 
	reviewed BOOLEAN NOT NULL, 
	carried BOOLEAN NOT NULL, 
	PRIMARY KEY (rollout, root)
);
INSERT INTO "wavegate_steps" VALUES(1,'net','gitea:acme/infra1',1,'{"target":{"root":{"name":"net","dir":"net","tool":null,"version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[],"apply":[],"plan_fallbacks":[],"per_wave":false,"state":"http://127.0.0.1:33535/net","reads":["net/main.tf"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["net"],"files":["net/main.tf"],"touched":true,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["net","net"]]},"origin":1,"after":[],"state":"applied","plan":{"state":"planned","changes":{"changes":[{"address":"terraform_data.this","type":"terraform_data","action":"create","leaves":[[["id"],null,"unknown"],[["input"],null,"\"two\""],[["output"],null,"unknown"]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":null}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false},"message":"","attempts":1,"inherited_topics":[],"reviewed":true,"grants":[1],"run":null,"workspace":null,"replica":"2d6fae7ea697ae17"}',1,1,1);
INSERT INTO "wavegate_steps" VALUES(2,'db','gitea:acme/infra1',2,'{"target":{"root":{"name":"db","dir":"db","tool":"command","version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[".wavegate/keep","plan"],"apply":[".wavegate/keep","apply"],"plan_fallbacks":[],"per_wave":false,"state":null,"reads":[".wavegate/keep","db/want"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["db"],"files":["db/want"],"touched":true,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["db","db"]]},"origin":2,"after":[],"state":"pending","plan":{"state":"planned","changes":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"one\"","\"two\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false},"message":"","attempts":0,"inherited_topics":[],"reviewed":false,"grants":[],"run":null,"workspace":null,"replica":null}',1,0,0);
INSERT INTO "wavegate_steps" VALUES(3,'app','gitea:acme/infra1',3,'{"target":{"root":{"name":"app","dir":"app","tool":"command","version":null,"workspace":null,"var_files":[],"backend_config":[],"plan":[".wavegate/keep","plan"],"apply":[".wavegate/keep","apply"],"plan_fallbacks":[],"per_wave":false,"state":null,"reads":[".wavegate/keep","app/want"],"edges":[],"unresolved":[],"problems":[],"supplied_id":"","engine":null,"terragrunt_version":null},"labels":["app","app"],"files":[],"touched":false,"former":[],"deleted_from":null,"needs_rules":false,"aliases":[["app","app"]]},"origin":3,"after":[],"state":"pending","plan":{"state":"planned","changes":{"changes":[{"address":"file","type":"file","action":"update","leaves":[[["value"],"\"meddled\"","\"one\""]],"object_id":null,"create_first":false,"forced_by":[],"moved_from":null,"import_id":null,"deposed":null,"tainted":false,"kept":""}]},"findings":[],"hooks":[],"message":"","waits_for":[],"attempts":1,"preview":false},"message":"","attempts":0,"inherited_topics":[],"reviewed":false,"grants":[],"run":null,"workspace":null,"replica":null}',0,0,1);
CREATE TABLE wavegate_topics (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	repo TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	open BOOLEAN NOT NULL, 
	memory TEXT NOT NULL, 
	CONSTRAINT wavegate_topics_once UNIQUE (repo, kind, number)
);
INSERT INTO "wavegate_topics" VALUES(1,'gitea:acme/infra1','pull',1,0,'{"pull":{"number":1,"state":"merged","author":{"id":3,"login":"author"},"head":"dab4abffcc774b842e373a40d03e75ac4579851d","source_branch":"change-1","source_repo":"acme/infra1","from_branch":true,"target":"main","url":"http://127.0.0.1:55249/acme/infra1/pulls/1","updated_at":"2027-01-04T13:33:35Z","merge_commit":"0806d3762ecae351124fad71c82d915516c95c88","title":"Change","pipeline":null},"authorship":{"credits":[{"sha":"dab4abffcc774b842e373a40d03e75ac4579851d","author":{"email":"author@example.com","person":{"id":3,"login":"author"}},"committer":{"email":"author@example.com","person":{"id":3,"login":"author"}},"co_authors":[],"changed":{"code":true,"prose":[]}}],"moves":[{"pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","head":"dab4abffcc774b842e373a40d03e75ac4579851d","changed":{"code":true,"prose":[]},"brought":[]}],"head":"dab4abffcc774b842e373a40d03e75ac4579851d"},"patches":{"dab4abffcc774b842e373a40d03e75ac4579851d":"56373d083c1d3dfb0c4d84d3730b5b169ce2631c39b8567130fb9a2560e18a0c"},"read_prose":[],"trusted_head":null,"fates":{},"reviews_read_under":1,"verdicts":["1/approved"],"swept_at":null,"queue_head":null,"replan":false,"finished":false,"refusals":0,"retry_due":null,"drift":false}');
INSERT INTO "wavegate_topics" VALUES(2,'gitea:acme/infra1','pull',2,0,'{"pull":{"number":2,"state":"merged","author":{"id":3,"login":"author"},"head":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69","source_branch":"change-2","source_repo":"acme/infra1","from_branch":true,"target":"main","url":"http://127.0.0.1:55249/acme/infra1/pulls/2","updated_at":"2027-01-04T13:33:37Z","merge_commit":"68bb94dc7588caa13cd761723edae8aca8582507","title":"Change","pipeline":null},"authorship":{"credits":[{"sha":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69","author":{"email":"author@example.com","person":{"id":3,"login":"author"}},"committer":{"email":"author@example.com","person":{"id":3,"login":"author"}},"co_authors":[],"changed":{"code":true,"prose":[]}}],"moves":[{"pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","head":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69","changed":{"code":true,"prose":[]},"brought":[]}],"head":"4493eb62ddba930ee1a82ad46ae9af3577bb5a69"},"patches":{"4493eb62ddba930ee1a82ad46ae9af3577bb5a69":"84582f2226a1a4803f04ab44c7720243a529a8c86f0b975bd8a9dac988a773d6"},"read_prose":[],"trusted_head":null,"fates":{},"reviews_read_under":2,"verdicts":[],"swept_at":null,"queue_head":null,"replan":false,"finished":false,"refusals":0,"retry_due":null,"drift":false}');
INSERT INTO "wavegate_topics" VALUES(3,'gitea:acme/infra1','pull',3,1,'{"pull":{"number":3,"state":"open","author":{"id":3,"login":"author"},"head":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5","source_branch":"change-3","source_repo":"acme/infra1","from_branch":true,"target":"main","url":"http://127.0.0.1:55249/acme/infra1/pulls/3","updated_at":"2027-01-04T13:33:40Z","merge_commit":null,"title":"Change","pipeline":null},"authorship":{"credits":[{"sha":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5","author":{"email":"author@example.com","person":{"id":3,"login":"author"}},"committer":{"email":"author@example.com","person":{"id":3,"login":"author"}},"co_authors":[],"changed":{"code":true,"prose":[]}}],"moves":[{"pusher":{"id":3,"login":"author"},"before":"0000000000000000000000000000000000000000","head":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5","changed":{"code":true,"prose":[]},"brought":[]}],"head":"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5"},"patches":{"83abafdfdeed8093d1f6ee609387cb4b0aeed0e5":"b8cdeefa74800230c54ef5da08792a142a25d64e108eea9ff6d8642feafe975b"},"read_prose":[],"trusted_head":null,"fates":{},"reviews_read_under":4,"verdicts":[],"swept_at":null,"queue_head":null,"replan":false,"finished":false,"refusals":0,"retry_due":null,"drift":false}');
INSERT INTO "wavegate_topics" VALUES(4,'gitea:acme/infra1','issue',4,0,'{"pull":null,"authorship":{"credits":[],"moves":[],"head":null},"patches":{},"read_prose":[],"trusted_head":null,"fates":{},"reviews_read_under":null,"verdicts":[],"swept_at":null,"queue_head":null,"replan":false,"finished":false,"refusals":0,"retry_due":null,"drift":true}');
CREATE TABLE wavegate_unreviewed (
	repo TEXT NOT NULL, 
	path TEXT NOT NULL, 
	landing INTEGER NOT NULL, 
	PRIMARY KEY (repo, path, landing)
);
INSERT INTO "wavegate_unreviewed" VALUES('gitea:acme/infra1','db/want',2);
CREATE TABLE wavegate_wakeups (
	"key" TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE wavegate_watches (
	repo TEXT NOT NULL, 
	watch TEXT NOT NULL, 
	PRIMARY KEY (repo)
);
INSERT INTO "wavegate_watches" VALUES('gitea:acme/infra1','{"schedule":null,"due":null,"woken_for":null,"requested":1,"served":1,"ticking":false,"trouble":"","ticks":1,"ticked_at":"2027-01-04T13:33:40.703855Z","problems":[],"topic":4,"listed":true}');
CREATE INDEX wavegate_board_by_phase ON wavegate_board (repo, phase, since);
CREATE INDEX ix_wavegate_landings_repo ON wavegate_landings (repo);
CREATE INDEX ix_wavegate_landings_topic ON wavegate_landings (topic);
CREATE INDEX wavegate_logs_by_topic ON wavegate_logs (topic, subject);
CREATE INDEX ix_wavegate_notices_state ON wavegate_notices (state);
CREATE INDEX wavegate_pushes_by_place ON wavegate_pushes (repo, place);
CREATE INDEX ix_wavegate_rollouts_landing ON wavegate_rollouts (landing);
CREATE INDEX wavegate_rollouts_by_state ON wavegate_rollouts (repo, state);
CREATE INDEX ix_wavegate_rulesets_repo ON wavegate_rulesets (repo);
CREATE INDEX ix_wavegate_showings_topic ON wavegate_showings (topic);
CREATE INDEX ix_wavegate_steps_landing ON wavegate_steps (landing);
CREATE INDEX wavegate_steps_uncarried ON wavegate_steps (repo, carried, root);
CREATE INDEX wavegate_ledger_by_change ON wavegate_ledger (chain, change);
CREATE TRIGGER wavegate_ledger_no_update BEFORE UPDATE ON wavegate_ledger BEGIN SELECT RAISE(ABORT, 'The Wavegate ledger is append-only.'); END;
CREATE TRIGGER wavegate_ledger_no_delete BEFORE DELETE ON wavegate_ledger BEGIN SELECT RAISE(ABORT, 'The Wavegate ledger is append-only.'); END;
CREATE TRIGGER wavegate_ledger_no_replace BEFORE INSERT ON wavegate_ledger WHEN EXISTS (SELECT 1 FROM wavegate_ledger WHERE chain = NEW.chain AND seq = NEW.seq) BEGIN SELECT RAISE(ABORT, 'The Wavegate ledger is append-only.'); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('wavegate_acts',2);
INSERT INTO "sqlite_sequence" VALUES('wavegate_landings',3);
INSERT INTO "sqlite_sequence" VALUES('wavegate_logs',7);
INSERT INTO "sqlite_sequence" VALUES('wavegate_messages',4);
INSERT INTO "sqlite_sequence" VALUES('wavegate_notices',3);
INSERT INTO "sqlite_sequence" VALUES('wavegate_pushes',5);
INSERT INTO "sqlite_sequence" VALUES('wavegate_rollouts',3);
INSERT INTO "sqlite_sequence" VALUES('wavegate_rulesets',1);
INSERT INTO "sqlite_sequence" VALUES('wavegate_showings',5);
INSERT INTO "sqlite_sequence" VALUES('wavegate_topics',4);
COMMIT;
