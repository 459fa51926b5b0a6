-- The ids of deleted tenants, whose bids are still there. With authentication on, they stay taken.
CREATE TABLE retired_tenant_ids (
    tenant_id text PRIMARY KEY
);

-- A trigger, so that the deletions of an older replica are noted too.
CREATE FUNCTION retire_tenant_id() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO retired_tenant_ids VALUES (OLD.tenant_id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;

CREATE TRIGGER retire_id AFTER DELETE ON tenants FOR EACH ROW EXECUTE FUNCTION retire_tenant_id();
