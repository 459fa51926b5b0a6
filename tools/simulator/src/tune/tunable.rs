//! The settings that can be tuned on one link. Each method returns edits to the keys that the
//! calling service really reads.

use std::time::Duration;

use gmap_properties::{Binder, Properties};
use gmap_resilience::PolicyKind::{CircuitBreaker, TimeLimiter};
use gmap_resilience::internal::keys::{breaker, bulkhead, retry, time_limiter};
use gmap_resilience::internal::{AnyKey, Value};
use gmap_settings::{Certainty, Guard, SettingKey, Usage, as_step, findings};

use super::edits::{Edit, EditGroup, OldValue};
use crate::policies::CallPolicies;

pub(super) struct TunableSettings<'d> {
    pub(super) policies: &'d CallPolicies,
    pub(super) guard: Guard<'d>,
    pub(super) service: Option<&'d str>,
    pub(super) properties: &'d Properties,
    /// Whether the scenario gives the client's timeout, so that no key of the settings can.
    pub(super) has_own_timeout: bool,
}

impl TunableSettings<'_> {
    /// Whether the service has Resilience4j's policies here, rather than inline ones or none.
    fn has_settings(&self) -> bool {
        !self.guard.members.is_empty()
    }

    fn edit(&self, place: &SettingKey, value: Value, was: OldValue) -> Edit {
        Edit {
            service: self.service.map(str::to_owned),
            to: self.policies.call.to.clone(),
            change: place.change(value, &Binder::new(self.properties).section("")),
            was,
            is_inline: false,
        }
    }

    /// Sets a policy's key. There is no edit if the key already has that value.
    fn key(&self, key: AnyKey, value: Value) -> EditGroup {
        let member = self
            .guard
            .members
            .iter()
            .find(|(kind, _)| *kind == key.kind);
        let first_name = self.guard.name.split(',').next().unwrap_or_default().trim();
        let name = member.map_or(first_name, |(_, name)| name);
        let policy = self.guard.policy(key.kind);
        let was = policy.map_or(OldValue::NoPolicy, |policy| {
            OldValue::Value(policy.value(&key))
        });
        if was == OldValue::Value(value.clone()) {
            return Vec::new();
        }
        vec![self.edit(&SettingKey::Policy(name.to_owned(), key), value, was)]
    }

    fn inline(&self, key: &str, value: Value, was: Option<Value>) -> EditGroup {
        if was.as_ref() == Some(&value) {
            return Vec::new();
        }
        let was = was.map_or(OldValue::Unset, OldValue::Value);
        let mut edit = self.edit(&SettingKey::Other(key.to_owned()), value, was);
        edit.change.steps = vec![
            "calls".to_owned(),
            as_step(&self.policies.call.to),
            key.to_owned(),
        ];
        (edit.change.replaces, edit.is_inline) = (None, true);
        vec![edit]
    }

    /// A timeout for this link alone, which the service must set in its code.
    pub(super) fn own_timeout(&self, time: Duration) -> EditGroup {
        self.inline(
            "timeout",
            Value::Time(time),
            self.policies.read_timeout.map(Value::Time),
        )
    }

    /// A time limiter cannot end a blocked call, so a blocking client gets its own timeout.
    pub(super) fn timeout(&self, time: Duration) -> EditGroup {
        let limiter = || self.key(time_limiter::TIMEOUT.any, Value::Time(time));
        let has_limiter = self.guard.policy(TimeLimiter).is_some();
        let is_blocking = self.guard.client().is_blocking();
        let is_longer = self.policies.read_timeout.is_some_and(|read| read < time);
        if self.has_settings()
            && !is_blocking
            && !is_longer
            && !self.guard.is_limiter_off
            && (has_limiter || !self.has_own_timeout)
        {
            return limiter();
        }
        let key = self.guard.timeout.key.clone();
        let mut group = match key.filter(|_| self.has_settings() && !self.has_own_timeout) {
            Some(key) => {
                let place = SettingKey::Other(key);
                let was = self
                    .guard
                    .timeout
                    .limit()
                    .map(|read| OldValue::Value(place.time(read)));
                vec![self.edit(&place, place.time(time), was.unwrap_or(OldValue::Unset))]
            }
            None => self.own_timeout(time),
        };
        // If the client is only assumed, its timeout key may be the wrong one. So the time limiter,
        // which is known to apply, is changed as well.
        let is_guess = self.guard.choice.certainty == Certainty::Assumed;
        if self
            .policies
            .time_limit()
            .is_some_and(|limit| is_guess || limit < time)
        {
            group.extend(limiter());
        }
        group
    }

    fn is_retry_inline(&self) -> bool {
        self.policies.call.attempts.is_some() || !self.has_settings()
    }

    pub(super) fn attempts(&self, count: u32) -> EditGroup {
        let was = self.policies.attempts();
        match count == was {
            true => Vec::new(),
            false if self.is_retry_inline() => {
                self.inline("attempts", Value::Whole(count), Some(Value::Whole(was)))
            }
            false => self.key(retry::MAX_ATTEMPTS.any, Value::Whole(count)),
        }
    }

    pub(super) fn wait(&self, time: Duration) -> EditGroup {
        let was = self
            .policies
            .retry()
            .map(|retry| Value::Time(retry.backoff.wait));
        match self.is_retry_inline() {
            true => self.inline("wait", Value::Time(time), was),
            false => self.key(retry::WAIT.any, Value::Time(time)),
        }
    }

    /// Gives the breaker a window of this many calls. No breaker is added to a service whose
    /// policies are inline.
    pub(super) fn window(&self, calls: u32) -> EditGroup {
        let mut group = self.of_breaker(breaker::WINDOW_SIZE.any, Value::Whole(calls));
        let config = self.policies.breaker();
        if config.is_some_and(|it| {
            it.sliding_window_type != gmap_resilience::SlidingWindowType::CountBased
        }) {
            group.extend(self.of_breaker(breaker::WINDOW_TYPE.any, breaker::WINDOW_TYPE.default()));
        }
        let is_above = config.is_some_and(|it| it.minimum_number_of_calls > calls);
        if is_above && self.guard.is_set(&breaker::MINIMUM_CALLS) {
            group.extend(self.of_breaker(breaker::MINIMUM_CALLS.any, Value::Whole(calls)));
        }
        group
    }

    pub(super) fn of_breaker(&self, key: AnyKey, value: Value) -> EditGroup {
        let may_add = self.has_settings() && key == breaker::WINDOW_SIZE.any;
        match may_add || self.guard.policy(CircuitBreaker).is_some() {
            true => self.key(key, value),
            false => Vec::new(),
        }
    }

    pub(super) fn larger_bulkhead(&self) -> EditGroup {
        let Some(policy) = self.guard.policy(bulkhead::MAX_CALLS.kind) else {
            return Vec::new();
        };
        let calls = policy.get(bulkhead::MAX_CALLS).saturating_mul(2);
        self.key(bulkhead::MAX_CALLS.any, Value::Whole(calls))
    }

    pub(super) fn retry_budget(&self) -> EditGroup {
        let has_one =
            self.guard.client() == gmap_settings::Client::Rust && !self.guard.policies.is_javas();
        match has_one && !self.is_retry_inline() && self.policies.attempts() > 1 {
            true => self.key(retry::BUDGET_PERCENT.any, Value::Number(20.0)),
            false => Vec::new(),
        }
    }

    /// The fixes that `gmap config` advises for exception lists. They are reused so that the two
    /// commands never disagree.
    pub(super) fn fixed_exception_lists(&self) -> Vec<EditGroup> {
        let of_policy = |(place, value): (SettingKey, Value)| match place {
            SettingKey::Policy(_, key) if key.value_type.names_classes() => self.key(key, value),
            _ => Vec::new(),
        };
        let found = findings(&self.guard, Usage::default()).into_iter();
        found
            .map(|finding| finding.changes.into_iter().flat_map(of_policy).collect())
            .collect()
    }
}
