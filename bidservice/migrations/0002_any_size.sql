-- Nothing here changes a column of `bids`, so statements that older replicas have prepared stay valid.

-- With these, each of the seven filters is one range of an index.
CREATE INDEX bids_by_tenant_and_check ON bids (tenant_id, tenant_check, id);
CREATE INDEX bids_by_status_and_check ON bids (bidstatus, tenant_check, id);
CREATE INDEX bids_by_all_three ON bids (tenant_id, bidstatus, tenant_check, id);

-- Each long `tenantConfig`, once. A bid's `tenant` then has the `configHash` in its place.
CREATE TABLE tenant_configs (
    hash   text PRIMARY KEY,
    config text NOT NULL
);

-- How many bids are pending. Triggers keep these, so they count older replicas' bids too.
CREATE TABLE pending_by_tenant (
    tenant_id text PRIMARY KEY,
    bids      bigint NOT NULL
);

-- The total is kept in 16 parts, so that tenants seldom wait for each other's commit.
CREATE TABLE pending_totals (
    part integer PRIMARY KEY,
    bids bigint NOT NULL
);

INSERT INTO pending_by_tenant SELECT tenant_id, count(*) FROM bids WHERE tenant_check = 'pending' GROUP BY 1;
INSERT INTO pending_totals SELECT part, coalesce(sum(bids), 0)
FROM generate_series(0, 15) AS part LEFT JOIN pending_by_tenant ON hashtext(tenant_id) & 15 = part GROUP BY 1;

CREATE FUNCTION count_pending() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    tenant text := coalesce(NEW.tenant_id, OLD.tenant_id);
    change integer := CASE WHEN NEW.tenant_check = 'pending' THEN 1 ELSE -1 END;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        UPDATE pending_totals SET bids = 0;
        DELETE FROM pending_by_tenant;
        RETURN NULL;
    END IF;
    UPDATE pending_totals SET bids = bids + change WHERE part = hashtext(tenant) & 15;
    INSERT INTO pending_by_tenant AS counted VALUES (tenant, change)
    ON CONFLICT (tenant_id) DO UPDATE SET bids = counted.bids + change;
    DELETE FROM pending_by_tenant WHERE tenant_id = tenant AND bids = 0;
    RETURN NULL;
END
$$;

CREATE TRIGGER pending_added AFTER INSERT ON bids
FOR EACH ROW WHEN (NEW.tenant_check = 'pending') EXECUTE FUNCTION count_pending();
CREATE TRIGGER pending_changed AFTER UPDATE OF tenant_check ON bids
FOR EACH ROW WHEN ((OLD.tenant_check = 'pending') <> (NEW.tenant_check = 'pending')) EXECUTE FUNCTION count_pending();
CREATE TRIGGER pending_deleted AFTER DELETE ON bids
FOR EACH ROW WHEN (OLD.tenant_check = 'pending') EXECUTE FUNCTION count_pending();
CREATE TRIGGER pending_emptied AFTER TRUNCATE ON bids EXECUTE FUNCTION count_pending();
