//! One budget for the memory of all requests that are being read or answered.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use gmap_core::telemetry::{Counter, Meters};

const BUDGET_BYTES: usize = 40 << 20;
/// Large requests leave this much, since many clients send even a small body after its head.
const KEPT_FOR_SMALL_BYTES: usize = 8 << 20;
/// A request up to this size that arrives in one go is free, so that usual ones and probes pass
/// even when the budget is spent.
const FREE_BYTES: usize = 8 * 1024;
/// What a connection and a half-read request take besides the request's bytes.
const OVERHEAD_BYTES: usize = 24 * 1024;
/// hyper grows its buffer after a read of 8 KiB, and keeps it for as long as the connection.
const MAX_READ_BYTES: usize = 4 * 1024;

#[derive(Clone)]
pub(super) struct ReadBudget {
    bytes: Arc<Semaphore>,
    /// What is read of a request beyond this is thrown away, and so takes no memory.
    largest_request: usize,
    refused: Counter,
}

impl ReadBudget {
    pub(super) fn new(largest_request: usize, meters: &Meters) -> Self {
        Self {
            bytes: Arc::new(Semaphore::new(BUDGET_BYTES.max(4 * largest_request))),
            largest_request,
            refused: meters.counter(
                "gmap.requests.unread",
                "Requests refused for want of memory to read them",
                &[],
            ),
        }
    }

    pub(super) fn open_account(&self) -> Arc<Account> {
        Arc::new(Account {
            budget: self.clone(),
            request: Mutex::default(),
            overdrawn: CancellationToken::new(),
        })
    }
}

/// One connection's part of the budget.
pub(super) struct Account {
    budget: ReadBudget,
    request: Mutex<Charges>,
    /// Cancelled when the request does not fit. Nothing more is read from then on.
    pub(super) overdrawn: CancellationToken,
}

#[derive(Default)]
struct Charges {
    bytes_read: usize,
    has_arrived: bool,
    held: Option<OwnedSemaphorePermit>,
}

impl Account {
    pub(super) fn is_large(&self) -> bool {
        self.request.lock().bytes_read > FREE_BYTES
    }

    /// For when the whole request has been read.
    pub(super) fn note_arrival(&self) {
        let mut request = self.request.lock();
        request.has_arrived = true;
        // hyper reads on before a handler takes the body, which looks like a wait for more.
        if request.bytes_read <= FREE_BYTES {
            request.held = None;
        }
    }

    /// For when the request has been answered.
    pub(super) fn settle(&self) {
        *self.request.lock() = Charges::default();
    }

    fn note_read(&self, bytes: usize) {
        let mut request = self.request.lock();
        request.bytes_read += bytes;
        if request.bytes_read > FREE_BYTES {
            self.charge(&mut request);
        }
    }

    fn note_wait(&self) {
        let mut request = self.request.lock();
        if request.bytes_read > 0 && !request.has_arrived {
            self.charge(&mut request);
        }
    }

    fn charge(&self, request: &mut Charges) {
        let cost = OVERHEAD_BYTES + request.bytes_read.min(self.budget.largest_request);
        let paid = request
            .held
            .as_ref()
            .map_or(0, OwnedSemaphorePermit::num_permits);
        let budget = &self.budget.bytes;
        let reserve = if request.bytes_read > FREE_BYTES {
            KEPT_FOR_SMALL_BYTES
        } else {
            0
        };
        let payment = Arc::clone(budget)
            .try_acquire_many_owned((cost - paid) as u32)
            .ok();
        match (
            payment.filter(|_| budget.available_permits() >= reserve),
            &mut request.held,
        ) {
            (Some(payment), Some(held)) => held.merge(payment),
            (Some(payment), None) => request.held = Some(payment),
            (None, _) => {
                self.budget.refused.increment();
                self.overdrawn.cancel();
            }
        }
    }
}

/// Charges what is read from `reader` to `account`.
pub(super) struct Charged<R> {
    pub(super) reader: R,
    pub(super) account: Arc<Account>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Charged<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.account.overdrawn.is_cancelled() {
            return Poll::Pending;
        }
        let room = buffer.remaining().min(MAX_READ_BYTES);
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
        if Pin::new(&mut self.reader)
            .poll_read(context, &mut part)?
            .is_pending()
        {
            self.account.note_wait();
            return Poll::Pending;
        }
        let bytes = part.filled().len();
        buffer.advance(bytes);
        self.account.note_read(bytes);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_requests_that_wait_for_their_answer_take_nothing() {
        let budget = ReadBudget::new(1 << 20, &Meters::default());
        let accounts: Vec<_> = (0..4000).map(|_| budget.open_account()).collect();
        for account in &accounts {
            account.note_read(200);
            account.note_wait();
            account.note_arrival();
        }
        assert_eq!(budget.refused.get(), 0);
    }
}
