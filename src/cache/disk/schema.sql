-- Format 1. `url_key` and `identity` are keyed hashes, `url` has its secrets masked, and `record` is encrypted.
CREATE TABLE pages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    url_key BLOB NOT NULL,
    identity BLOB NOT NULL,
    url TEXT NOT NULL,
    stored_at INTEGER NOT NULL, -- Unix time in milliseconds
    body_bytes INTEGER NOT NULL,
    has_file INTEGER NOT NULL, -- whether the body is in the folder `bodies`, named by the id
    holder TEXT, -- the lock file of whoever was last given the session that this page starts
    record BLOB NOT NULL
);
CREATE INDEX pages_by_key ON pages (url_key, identity);
CREATE INDEX pages_by_age ON pages (stored_at);

CREATE TABLE bodies (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);

CREATE TABLE totals (file_bytes INTEGER NOT NULL);
INSERT INTO totals VALUES (0);

CREATE TRIGGER page_added AFTER INSERT ON pages WHEN new.has_file BEGIN
    UPDATE totals SET file_bytes = file_bytes + new.body_bytes;
END;
CREATE TRIGGER page_removed AFTER DELETE ON pages BEGIN
    DELETE FROM bodies WHERE id = old.id;
    UPDATE totals SET file_bytes = file_bytes - old.body_bytes WHERE old.has_file;
END;

PRAGMA user_version = 1;
