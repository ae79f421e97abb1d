//! A spec on disk, and its problems shown in place.

use std::{fs::File, io::Read, path::Path};

use anyhow::Result;
use drover_spec::{MAX_BYTES, Parsed, Position, Problem};
use owo_colors::OwoColorize;
use textwrap::core::display_width;

use crate::output::{self, BadInput, Format, plain};

/// How much of a line is shown on each side of a problem. A spec in JSON may be all one line.
const CONTEXT: usize = 60;

pub struct SpecFile {
    name: String,
    pub bytes: Vec<u8>,
    format: Format,
}

impl SpecFile {
    pub fn read(path: &Path, format: Format) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| BadInput(format!("cannot read `{name}`: {error}")))?;
        Ok(Self { name, bytes, format })
    }

    pub fn parse(&self) -> Result<Parsed> {
        drover_spec::parse(&self.bytes).map_err(|problems| self.refuse(&problems))
    }

    /// Shows each problem, and returns the error that ends the command.
    pub fn refuse(&self, problems: &[Problem]) -> anyhow::Error {
        if self.format == Format::Json {
            if let Err(error) = output::json(&serde_json::json!({ "problems": problems })) {
                return error;
            }
        } else {
            let text = String::from_utf8_lossy(&self.bytes);
            let text = text.trim_start_matches('\u{feff}');
            problems.iter().for_each(|problem| output::message(self.show(problem, text)));
        }
        let count = problems.len();
        BadInput(format!("`{}` has {count} problem{}", self.name, if count == 1 { "" } else { "s" })).into()
    }

    fn show(&self, problem: &Problem, text: &str) -> String {
        let mut lines = vec![format!("{} {}", "error:".red().bold(), plain(&problem.message).bold())];
        match problem.position {
            Some(at) => lines.extend(self.excerpt(at, &problem.path, text)),
            None if problem.path.is_empty() => {}
            None => lines.push(format!("  {} {}", "-->".blue().bold(), plain(&problem.path))),
        }
        lines.extend(problem.hint.iter().map(|hint| format!("{} {}", "hint:".cyan().bold(), plain(hint))));
        lines.join("\n") + "\n"
    }

    /// The line, with the word at fault underlined.
    fn excerpt(&self, Position { line, column }: Position, path: &str, text: &str) -> [String; 3] {
        let source = text.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default().replace('\t', " ");
        let start = (column as usize).saturating_sub(1);
        let before = plain(source.chars().take(start).skip(start.saturating_sub(CONTEXT)).collect::<String>());
        let after = plain(source.chars().skip(start).take(CONTEXT).collect::<String>());
        let word = after.split([' ', ',', ']', '}']).next().unwrap_or_default().trim_end_matches(':');
        let underline = format!("{} {}", "^".repeat(display_width(word).max(1)), plain(path));
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(display_width(&before)));
        [
            format!("{margin}{} {}:{line}:{column}", "-->".blue().bold(), plain(&self.name)),
            format!("{} {before}{after}", format!("{line} |").blue().bold()),
            format!("{margin} {} {indent}{}", "|".blue().bold(), underline.trim_end().red().bold()),
        ]
    }
}
