//! The time, as a pure decision sees it.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};

/// A fixed instant that notes the earliest future moment it was asked about: the decision may differ from then on.
pub struct Clock {
    pub now: Timestamp,
    alarm: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, alarm: Cell::new(None) }
    }

    pub fn reached(&self, moment: Timestamp) -> bool {
        if moment > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(moment, |alarm| alarm.min(moment))));
        }
        moment <= self.now
    }

    pub fn elapsed(&self, since: Timestamp, wait: SignedDuration) -> bool {
        self.reached(after(since, wait))
    }

    pub fn alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }
}

/// Adds without overflow: durations come from specs and pods.
pub fn after(start: Timestamp, wait: SignedDuration) -> Timestamp {
    start.checked_add(wait).unwrap_or(if wait.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}
