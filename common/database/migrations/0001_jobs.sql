-- What the jobs layer keeps beside graphile_worker's own schema.

CREATE TABLE gmap_jobs.dead_letters (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job        text NOT NULL,
    key        text NOT NULL,
    payload    json NOT NULL,
    error      text NOT NULL,
    died_at    timestamptz NOT NULL DEFAULT now(),
    -- NULL for a payload that could not be read: a later release may be able to.
    expires_at timestamptz
);

CREATE TABLE gmap_jobs.schedules (
    job      text PRIMARY KEY,
    schedule text NOT NULL,
    next_run timestamptz NOT NULL,
    last_run timestamptz
);
