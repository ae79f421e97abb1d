//! Commands, sent as objects in the spec bucket, since users cannot write state.

use serde::{Deserialize, Serialize};

use crate::{Document, End, Pause, Selection};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Nothing means the whole stack, which can only be paused and resumed.
    pub cluster: Option<String>,
    pub command: Command,
}

impl Document for Request {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Rotate(Selection),
    CancelRotation,
    Pause(Pause),
    Resume,
    End(End),
}

impl Request {
    /// Where the request must be put. IAM can thus let someone operate clusters without letting them end one.
    pub fn prefix(&self) -> &'static str {
        if matches!(self.command, Command::End(_)) { "requests/end/" } else { "requests/operate/" }
    }
}
