//! A policy's recent events, and subscriptions to new ones.
//!
//! A listener is a queue that its owner reads, never code run by the policy, so a slow or
//! panicking listener cannot harm a call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::mpsc;

const SUBSCRIPTION_CAPACITY: usize = 1024;

/// Something that a policy did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Event<K> {
    /// The policy's name.
    pub name: Arc<str>,
    /// When it happened.
    pub time: SystemTime,
    /// What happened.
    pub kind: K,
}

/// The events of one policy. They cost nothing until they are kept or subscribed to.
#[derive(Debug)]
pub struct Events<K> {
    name: Arc<str>,
    wanted: AtomicBool,
    inner: Mutex<Inner<K>>,
}

#[derive(Debug)]
struct Inner<K> {
    capacity: usize,
    recent: VecDeque<Event<K>>,
    subscribers: Vec<Subscriber<K>>,
}

#[derive(Debug)]
struct Subscriber<K> {
    accepts: fn(&K) -> bool,
    queue: mpsc::Sender<Event<K>>,
}

/// New events, in order. While 1,024 are unread, further ones are dropped.
#[derive(Debug)]
pub struct Subscription<K>(mpsc::Receiver<Event<K>>);

impl<K> Subscription<K> {
    /// The next event, or `None` once the policy is gone.
    pub async fn next(&mut self) -> Option<Event<K>> {
        self.0.recv().await
    }
}

impl<K: Clone> Events<K> {
    pub(crate) fn new(name: &str) -> Self {
        let inner = Inner {
            capacity: 0,
            recent: VecDeque::new(),
            subscribers: Vec::new(),
        };
        Self {
            name: name.into(),
            wanted: AtomicBool::new(false),
            inner: Mutex::new(inner),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Keeps the last `count` events for [`recent`](Self::recent); 0 keeps none.
    pub fn keep(&self, count: usize) {
        let mut inner = self.inner.lock();
        inner.capacity = count;
        let excess = inner.recent.len().saturating_sub(count);
        inner.recent.drain(..excess);
        self.tidy(&mut inner);
    }

    /// The events kept, oldest first.
    pub fn recent(&self) -> Vec<Event<K>> {
        self.inner.lock().recent.iter().cloned().collect()
    }

    /// Every event from now on.
    pub fn subscribe(&self) -> Subscription<K> {
        self.subscribe_to(|_| true)
    }

    pub(crate) fn subscribe_to(&self, accepts: fn(&K) -> bool) -> Subscription<K> {
        let (queue, receiver) = mpsc::channel(SUBSCRIPTION_CAPACITY);
        let mut inner = self.inner.lock();
        inner.subscribers.push(Subscriber { accepts, queue });
        self.tidy(&mut inner);
        Subscription(receiver)
    }

    #[inline]
    pub(crate) fn publish(&self, kind: impl FnOnce() -> K) {
        if self.wanted.load(Ordering::Relaxed) {
            self.deliver(kind());
        }
    }

    fn deliver(&self, kind: K) {
        let event = Event {
            name: Arc::clone(&self.name),
            time: SystemTime::now(),
            kind,
        };
        let mut inner = self.inner.lock();
        let mut abandoned = false;
        for subscriber in inner
            .subscribers
            .iter()
            .filter(|subscriber| (subscriber.accepts)(&event.kind))
        {
            abandoned |= matches!(
                subscriber.queue.try_send(event.clone()),
                Err(mpsc::error::TrySendError::Closed(_))
            );
        }
        if abandoned {
            self.tidy(&mut inner);
        }
        if inner.capacity > 0 {
            if inner.recent.len() == inner.capacity {
                inner.recent.pop_front();
            }
            inner.recent.push_back(event);
        }
    }

    fn tidy(&self, inner: &mut Inner<K>) {
        inner
            .subscribers
            .retain(|subscriber| !subscriber.queue.is_closed());
        self.wanted.store(
            inner.capacity > 0 || !inner.subscribers.is_empty(),
            Ordering::Relaxed,
        );
    }
}
