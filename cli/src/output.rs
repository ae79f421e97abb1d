//! Data goes to standard output and messages to standard error. Colour shows only on a terminal.

use std::{fmt::Display, io::Write, process::ExitCode};

use anyhow::Result;
use owo_colors::OwoColorize;
use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    /// Ends a command that has no data of its own: with a message for people, or `facts` for programs.
    pub fn done(self, text: impl Display, facts: &impl Serialize) -> Result<ExitCode> {
        message(text);
        if self == Self::Json {
            json(facts)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A failure that the user can mend by changing what they gave. It exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// What to do next, attached to an error as its outermost context.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Hint(pub String);

pub fn data(text: impl Display) -> Result<()> {
    Ok(write!(anstream::stdout().lock(), "{text}")?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    data(format_args!("{}\n", serde_json::to_string_pretty(value)?))
}

pub fn message(text: impl Display) {
    anstream::eprintln!("{text}");
}

/// Text from a spec or a service, with nothing in it that a terminal would obey.
pub fn plain(text: impl Display) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.to_string().chars().map(shown).collect()
}

/// Prints an error with its causes, and gives the exit status.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` has all that it wanted.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let hint = error.downcast_ref::<Hint>();
    for (depth, cause) in error.chain().skip(usize::from(hint.is_some())).enumerate() {
        message(format_args!("{} {}", if depth == 0 { "error:" } else { "  cause:" }.red().bold(), plain(cause)));
    }
    if let Some(hint) = hint {
        message(format_args!("{} {}", "hint:".cyan().bold(), plain(hint)));
    }
    ExitCode::from(if error.downcast_ref::<BadInput>().is_some() { 2 } else { 1 })
}

/// Bad input, and what to do about it.
pub fn bad_input(what: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(BadInput(what.into())).context(Hint(hint.into()))
}
