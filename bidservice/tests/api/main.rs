#![cfg(test)]

mod bids;
mod idempotency;
mod lookup;
mod pending;
mod test_app;
