-- What format 1 has gained since its first release, which can still use a store that has it.

-- NULL for a page. For a redirect, the `url_key` of its target. Zero for a response that leads nowhere.
ALTER TABLE pages ADD COLUMN leads_to BLOB;

-- When a write last ended the private pages of the sessions in each slot, as Unix time in microseconds.
CREATE TABLE endings (slot INTEGER PRIMARY KEY, at INTEGER NOT NULL);
