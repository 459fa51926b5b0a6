CREATE TABLE bids (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_id    text NOT NULL,
    bidname      text NOT NULL,
    bidstatus    text NOT NULL,
    bidwinner    text,
    -- The tenant as it was when confirmed; NULL for a pending or rejected bid.
    tenant       jsonb,
    tenant_check text NOT NULL CHECK (tenant_check IN ('live', 'recent', 'stale', 'pending', 'rejected')),
    rejection    text,
    version      bigint NOT NULL DEFAULT 0,
    time_created timestamptz NOT NULL DEFAULT now(),
    time_updated timestamptz NOT NULL DEFAULT now()
);

-- Each ends in id, so that a filtered page is one range of an index.
CREATE INDEX bids_by_tenant ON bids (tenant_id, id);
CREATE INDEX bids_by_status ON bids (bidstatus, id);
CREATE INDEX bids_by_tenant_and_status ON bids (tenant_id, bidstatus, id);
CREATE INDEX bids_by_check ON bids (tenant_check, id);
CREATE INDEX bids_pending ON bids (tenant_id, id) WHERE tenant_check = 'pending';

CREATE TABLE idempotency_keys (
    tenant_id    text NOT NULL,
    key          text NOT NULL,
    request_hash bytea NOT NULL,
    -- No foreign key: the key outlives a deleted bid, so that a repeat does not bring it back.
    bid_id       bigint NOT NULL,
    time_created timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT key_is_unique PRIMARY KEY (tenant_id, key)
);

CREATE INDEX idempotency_keys_by_age ON idempotency_keys (time_created);

CREATE TABLE tenant_copies (
    tenant_id    text PRIMARY KEY,
    -- NULL records that userservice has no such tenant, so that a slower answer cannot bring it back.
    tenant       jsonb,
    -- When userservice was asked, and when its answer was stored.
    confirmed_at timestamptz NOT NULL,
    written_at   timestamptz NOT NULL,
    -- When a bid last looked the tenant up.
    used_at      timestamptz
);
