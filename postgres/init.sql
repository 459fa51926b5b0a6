-- Gives each service a role and a database of its own name, and keeps the others out of it.
-- It runs at every start of Postgres: to add a service, add its name below.
-- The roles' password comes from the environment variable DB_PASSWORD.
\set ON_ERROR_STOP on
\getenv password DB_PASSWORD

CREATE TEMPORARY VIEW services (name) AS VALUES ('userservice'), ('bidservice');

SELECT format('CREATE ROLE %I LOGIN PASSWORD %L', name, :'password')
FROM services WHERE name NOT IN (SELECT rolname FROM pg_roles) \gexec

SELECT format('CREATE DATABASE %I OWNER %I', name, name)
FROM services WHERE name NOT IN (SELECT datname FROM pg_database) \gexec

SELECT format('REVOKE CONNECT ON DATABASE %I FROM PUBLIC', name) FROM services \gexec
