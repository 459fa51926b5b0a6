#![cfg(test)]

mod bids;
mod crowds;
mod idempotency;
mod lookup;
mod pending;
mod postgres;
mod test_app;
