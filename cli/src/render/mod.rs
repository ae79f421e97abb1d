//! Plans and status as text.

mod drains;
mod layout;
pub mod plan;
pub mod status;

use drover_store::Stage;
use jiff::SignedDuration;
use owo_colors::{AnsiColors, OwoColorize};

pub use self::layout::{hanging, message_width, width};

/// A node's name without the domain that all of EC2's share.
pub fn short_name(node: &str) -> String {
    crate::output::plain(node.split('.').next().filter(|_| node.ends_with(".internal")).unwrap_or(node))
}

/// A resource's stage, coloured and right-aligned.
pub fn stage_word(stage: Stage) -> String {
    let colour = match stage {
        Stage::Ready => AnsiColors::Green,
        Stage::Blocked => AnsiColors::Red,
        Stage::Waiting => AnsiColors::Yellow,
        Stage::Creating | Stage::Updating | Stage::Deleting => AnsiColors::Cyan,
    };
    format!("{:>8}", format!("{stage:?}").to_lowercase()).color(colour).to_string()
}

/// A length of time in its two largest units.
pub fn span(length: SignedDuration) -> String {
    match length.as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}
