CREATE TABLE tenants (
    id                bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_id         text NOT NULL CONSTRAINT tenant_id_is_unique UNIQUE,
    organization_name text,
    realm             text,
    tenant_config     text,
    locked            boolean NOT NULL,
    version           bigint NOT NULL DEFAULT 0,
    time_created      timestamptz NOT NULL DEFAULT now(),
    time_updated      timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE users (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_id    text NOT NULL CONSTRAINT users_have_a_tenant REFERENCES tenants (tenant_id),
    userid       text NOT NULL,
    name         text,
    email        text,
    version      bigint NOT NULL DEFAULT 0,
    time_created timestamptz NOT NULL DEFAULT now(),
    time_updated timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT userid_is_unique UNIQUE (tenant_id, userid)
);

CREATE INDEX users_by_tenant ON users (tenant_id, id);
