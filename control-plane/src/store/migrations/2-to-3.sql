-- The last saved reading of the steady clock, in microseconds. Rows are pruned by that clock, so ids,
-- `answers.expires_at`, `events.at` and the `steady_` columns hold its readings.
CREATE TABLE steady_clock (reading INTEGER NOT NULL);

ALTER TABLE writes ADD COLUMN steady_at INTEGER NOT NULL DEFAULT 0;
UPDATE writes SET steady_at = sent_at / 1000;
DROP INDEX writes_by_age;
CREATE INDEX writes_by_age ON writes (steady_at);

ALTER TABLE api_tokens ADD COLUMN steady_expires_at INTEGER;
ALTER TABLE logins ADD COLUMN steady_expires_at INTEGER;

-- For a token that is a shared key: its public key, and whether the token itself has crossed the network.
ALTER TABLE logins ADD COLUMN shared_key TEXT;
ALTER TABLE logins ADD COLUMN exposed INTEGER NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX logins_by_shared_key ON logins (shared_key) WHERE shared_key IS NOT NULL;

-- The `keys` of each instance that has used the login recently, in JSON.
ALTER TABLE logins ADD COLUMN instances TEXT NOT NULL DEFAULT '{}';

CREATE TABLE spent_jwts (
    account TEXT NOT NULL,
    login INTEGER NOT NULL,
    id TEXT NOT NULL,
    steady_at INTEGER NOT NULL,
    PRIMARY KEY (login, id)
);
CREATE INDEX spent_jwts_by_login ON spent_jwts (login, steady_at);
CREATE INDEX spent_jwts_by_age ON spent_jwts (steady_at);

CREATE INDEX paused_monitors ON monitors (data ->> 'paused_because');
CREATE INDEX monitors_by_last_run ON monitors ((data ->> 'due_at') - (data ->> 'every_seconds'));
