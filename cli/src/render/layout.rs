//! Fitting text to the terminal. What goes to a file or a pipe is never wrapped or cut.

use itertools::Itertools;
use owo_colors::OwoColorize;
use terminal_size::{Width, terminal_size_of};
use textwrap::{Options, WordSeparator, WordSplitter, core::display_width};

const GAP: usize = 2;
/// The least room for a table's last column, which wraps.
const LAST_COLUMN: usize = 16;

/// The columns of standard output.
pub fn width() -> usize {
    terminal_size_of(std::io::stdout()).map_or(usize::MAX, |(Width(width), _)| width.into())
}

/// The columns of standard error.
pub fn message_width() -> usize {
    terminal_size_of(std::io::stderr()).map_or(usize::MAX, |(Width(width), _)| width.into())
}

/// `text` after `lead`, wrapped so that it stays to the right of it. ARNs and IDs are not split, so they can be copied.
pub fn hanging(lead: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(display_width(lead));
    let options = Options::new(width.saturating_sub(indent.len()).clamp(LAST_COLUMN, u16::MAX.into()))
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    format!("{lead}{}", textwrap::wrap(text, options).join(&format!("\n{indent}"))).trim_end().into()
}

/// Rows under a header. Empty columns are left out, then those named in `spare`, in turn, until the rest fit.
pub fn table(indent: &str, header: &[&str], spare: &[&str], rows: &[Vec<String>], width: usize) -> Vec<String> {
    let widest = |column: usize| rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0);
    let mut columns = (0..header.len())
        .filter(|column| widest(*column) > 0)
        .map(|column| (column, widest(column).max(header[column].len())))
        .collect_vec();
    for name in spare {
        let Some(((_, last), others)) = columns.split_last() else { break };
        if indent.len() + others.iter().map(|(_, size)| size + GAP).sum::<usize>() + last.min(&LAST_COLUMN) > width {
            columns.retain(|(column, _)| header[*column] != *name);
        }
    }
    let Some(((last, _), others)) = columns.split_last() else { return Vec::new() };
    let line = |row: &Vec<String>| {
        let padded =
            |(at, size): &(usize, usize)| row[*at].clone() + &" ".repeat(size + GAP - display_width(&row[*at]));
        hanging(&format!("{indent}{}", others.iter().map(padded).join("")), &row[*last], width)
    };
    let header = header.iter().map(|name| name.dimmed().to_string()).collect_vec();
    std::iter::once(&header).chain(rows).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_loses_spare_columns_and_wraps_the_last() {
        let row = ["web", "i-0a1b2c3d4e5f60718", "", &"ready".green().to_string(), "waits for its window to open"];
        let (header, rows) = (["NODE", "INSTANCE", "ZONE", "STATE", "DUE"], [row.map(String::from).to_vec()]);
        let shown = |width| {
            anstream::adapter::strip_str(&table("", &header, &["INSTANCE"], &rows, width).join("\n")).to_string()
        };
        assert_eq!(
            shown(usize::MAX),
            "NODE  INSTANCE             STATE  DUE\nweb   i-0a1b2c3d4e5f60718  ready  waits for its window to open"
        );
        assert_eq!(shown(34), "NODE  STATE  DUE\nweb   ready  waits for its window\n             to open");
    }
}
