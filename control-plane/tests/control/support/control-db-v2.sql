-- The schema of control.db as release 0.1.0 created it. Do not change it.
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
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    last_event INTEGER NOT NULL DEFAULT 0,
    answer_bytes INTEGER NOT NULL DEFAULT 0
);
INSERT INTO accounts (id) VALUES ('default');
ALTER TABLE agents ADD COLUMN account TEXT NOT NULL DEFAULT 'default';
CREATE INDEX agents_by_account ON agents (account, id);

CREATE TABLE api_tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    account TEXT NOT NULL REFERENCES accounts,
    consumer TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    scopes TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    revoked_at INTEGER
);

CREATE TABLE answers (
    account TEXT NOT NULL,
    key TEXT NOT NULL,
    request TEXT NOT NULL,
    seed TEXT NOT NULL,
    sealed BLOB,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (account, key)
);
CREATE INDEX answers_by_age ON answers (expires_at);
CREATE TRIGGER answer_stored AFTER UPDATE ON answers BEGIN
    UPDATE accounts SET answer_bytes = answer_bytes + coalesce(length(new.sealed), 0) - coalesce(length(old.sealed), 0) WHERE id = new.account;
END;
CREATE TRIGGER answer_forgotten AFTER DELETE ON answers BEGIN
    UPDATE accounts SET answer_bytes = answer_bytes - coalesce(length(old.sealed), 0) WHERE id = old.account;
END;

CREATE TABLE events (
    account TEXT NOT NULL,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    source TEXT NOT NULL,
    message TEXT,
    consumers TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (account, number)
);
CREATE UNIQUE INDEX events_by_message ON events (source, message) WHERE message IS NOT NULL;
CREATE INDEX events_by_age ON events (at);

CREATE TABLE connections (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX connections_by_account ON connections (account, id);
CREATE UNIQUE INDEX connections_by_name ON connections (account, data ->> 'name');
CREATE INDEX connections_by_agent ON connections (account, data ->> 'agent', id);

CREATE TABLE grants (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX grants_by_account ON grants (account, id);
CREATE INDEX grants_by_consumer ON grants (account, data ->> 'consumer', id);
CREATE INDEX grants_by_connection ON grants (account, data ->> 'connection', id);

CREATE TABLE history (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX history_by_account ON history (account, id);
CREATE INDEX history_by_connection ON history (account, data ->> 'connection', id);

CREATE TABLE webhooks (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX webhooks_by_account ON webhooks (account, id);

CREATE TABLE monitors (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX monitors_by_account ON monitors (account, id);
CREATE INDEX monitors_by_connection ON monitors (account, data ->> 'connection', id);

CREATE TABLE runs (id TEXT PRIMARY KEY, account TEXT NOT NULL REFERENCES accounts, data TEXT NOT NULL);
CREATE INDEX runs_by_account ON runs (account, id);
CREATE INDEX runs_by_monitor ON runs (account, data ->> 'monitor', id);

CREATE INDEX due_monitors ON monitors (data ->> 'due_at');
CREATE INDEX open_calls ON history (id) WHERE data ->> 'outcome' = 'running';
PRAGMA user_version = 2;
