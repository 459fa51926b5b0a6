//! Caps how many of a pool's connections one tenant can hold.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// It has an entry only for tenants with work in progress, so load shedding bounds its size.
pub(crate) struct TenantSlots {
    per_tenant: usize,
    busy: Mutex<HashMap<Arc<str>, Busy>>,
}

struct Busy {
    slots: Arc<Semaphore>,
    users: usize,
}

pub(crate) struct Slot<'s> {
    owner: &'s TenantSlots,
    tenant: &'s Arc<str>,
    permit: Option<OwnedSemaphorePermit>,
}

impl TenantSlots {
    pub(crate) fn new(per_tenant: usize) -> Self {
        Self {
            per_tenant,
            busy: Mutex::default(),
        }
    }

    pub(crate) async fn acquire<'s>(&'s self, tenant: &'s Arc<str>) -> Slot<'s> {
        let slots = {
            let mut busy = self.busy.lock();
            let new = || Busy {
                slots: Arc::new(Semaphore::new(self.per_tenant)),
                users: 0,
            };
            let entry = busy.entry(Arc::clone(tenant)).or_insert_with(new);
            entry.users += 1;
            Arc::clone(&entry.slots)
        };
        // Made before the wait, so that a waiter that gives up is counted out too.
        let mut slot = Slot {
            owner: self,
            tenant,
            permit: None,
        };
        slot.permit = slots.acquire_owned().await.ok();
        slot
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut busy = self.owner.busy.lock();
        if let Some(entry) = busy.get_mut(self.tenant) {
            entry.users -= 1;
            if entry.users == 0 {
                busy.remove(self.tenant);
            }
        }
    }
}
