#![cfg(test)]

mod bids;
mod bursts;
mod configs;
mod crowds;
mod database;
mod idempotency;
mod locks;
mod lookup;
mod pending;
mod test_app;
