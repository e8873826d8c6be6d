CREATE TABLE agents (id TEXT PRIMARY KEY);
CREATE TABLE logins (
    id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL REFERENCES agents, kind TEXT NOT NULL,
    value TEXT NOT NULL UNIQUE, created_at INTEGER NOT NULL, expires_at INTEGER, bought TEXT,
    revoked_at INTEGER, trusted_keys TEXT NOT NULL
);
CREATE INDEX logins_by_agent ON logins (agent);
CREATE INDEX revoked_logins ON logins (id) WHERE revoked_at IS NOT NULL;
CREATE TABLE writes (
    agent TEXT NOT NULL, id TEXT NOT NULL, instance TEXT NOT NULL, digest BLOB NOT NULL,
    sent_at INTEGER NOT NULL, timeout_ms INTEGER NOT NULL, traceparent TEXT,
    answered INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (agent, id)
);
CREATE INDEX writes_by_age ON writes (sent_at);
