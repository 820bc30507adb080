-- What Oracle has and seerdb lacks. This runs at every start; the schema `oracle` is on every session's search path.

-- Stable buckets from 0 to max_bucket, though not the same ones as Oracle's.
CREATE OR REPLACE FUNCTION oracle.ora_hash(value anycompatible, max_bucket numeric DEFAULT 4294967295)
RETURNS numeric LANGUAGE sql IMMUTABLE STRICT
AS $$ SELECT (hashtext(value::text)::numeric + 2147483648) % (max_bucket + 1) $$;
