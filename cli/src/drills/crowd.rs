//! Clients that send their next bid as soon as the last is answered, whatever the answer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gmap_drill::engine::{Client, Recorder};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::load::{Bidder, FLOOD};

/// By phase. The first is enough to reach the service's peak.
const CLIENTS: [usize; 3] = [64, 2000, 0];

#[derive(Default)]
pub(super) struct Crowd {
    clients: JoinSet<()>,
    sent: Arc<AtomicU64>,
    leave: CancellationToken,
}

impl Crowd {
    /// Brings it to the size for `phase`. A client that leaves first waits for its answer.
    pub(super) async fn gather(
        &mut self,
        phase: usize,
        bidder: &Arc<Bidder>,
        recorder: &Arc<Recorder>,
    ) {
        if CLIENTS[phase] == 0 {
            self.leave.cancel();
            while self.clients.join_next().await.is_some() {}
        }
        while self.clients.len() < CLIENTS[phase] {
            let (bidder, recorder) = (Arc::clone(bidder), Arc::clone(recorder));
            let (sent, leave) = (Arc::clone(&self.sent), self.leave.clone());
            self.clients.spawn(async move {
                while !leave.is_cancelled() {
                    let ticket = recorder.ticket(FLOOD, sent.fetch_add(1, Relaxed));
                    Arc::clone(&bidder).request(ticket).await;
                }
            });
        }
    }
}
