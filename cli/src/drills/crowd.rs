//! Clients that send their next bid as soon as the last is answered, whatever the answer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gmap_drill::engine::{Client, Recorder};
use gmap_drill::record::Traffic;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::load::Bidder;

/// Its bids are numbered from here, so that none has the name of a scheduled one.
const FIRST_NUMBER: u64 = 1 << 40;
/// Each bid is remembered until the end.
const MAX_BIDS: u64 = 5_000_000;

#[derive(Default)]
pub(super) struct Crowd {
    clients: JoinSet<()>,
    sent: Arc<AtomicU64>,
    leave: CancellationToken,
}

impl Crowd {
    pub(super) fn grow_to(
        &mut self,
        size: usize,
        traffic: Traffic,
        bidder: &Arc<Bidder>,
        recorder: &Arc<Recorder>,
    ) {
        while self.clients.len() < size {
            let (bidder, recorder) = (Arc::clone(bidder), Arc::clone(recorder));
            let (sent, leave) = (Arc::clone(&self.sent), self.leave.clone());
            self.clients.spawn(async move {
                while !leave.is_cancelled() && sent.load(Relaxed) < MAX_BIDS {
                    let number = FIRST_NUMBER + sent.fetch_add(1, Relaxed);
                    Arc::clone(&bidder)
                        .request(recorder.ticket(traffic, number))
                        .await;
                }
            });
        }
    }

    /// Each client first waits for its answer.
    pub(super) async fn disperse(&mut self) {
        self.leave.cancel();
        while self.clients.join_next().await.is_some() {}
    }
}
