//! A spec on disk, and its problems shown in place.

use std::{fs::File, io::Read, path::Path};

use anyhow::Result;
use drover_spec::{MAX_BYTES, Parsed, Problem};
use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report, SourceOffset,
};

use crate::output::{self, BadInput, Format, plain};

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
            let text = text
                .trim_start_matches('\u{feff}')
                .replace(|c: char| c.is_control() && !"\n\r\t".contains(c), "\u{fffd}");
            problems.iter().for_each(|problem| output::message(self.show(problem, &text)));
        }
        let count = problems.len();
        BadInput(format!("`{}` has {count} problem{}", self.name, if count == 1 { "" } else { "s" })).into()
    }

    fn show(&self, problem: &Problem, text: &str) -> String {
        let mut diagnostic = MietteDiagnostic::new(plain(&problem.message));
        diagnostic.help = problem.hint.as_ref().map(plain);
        diagnostic.labels = problem.position.map(|at| {
            let start = SourceOffset::from_location(text, at.line as usize, at.column as usize).offset();
            let rest = text.get(start..).unwrap_or_default();
            let length = rest.find(|c: char| c.is_whitespace() || ",]}".contains(c)).unwrap_or(rest.len());
            let word = rest[..length].trim_end_matches(':');
            vec![LabeledSpan::new_primary_with_span(
                (!problem.path.is_empty()).then(|| plain(&problem.path)),
                (start, word.len()),
            )]
        });
        let report = Report::new(diagnostic).with_source_code(NamedSource::new(plain(&self.name), text.to_owned()));
        let mut shown = String::new();
        let handler =
            GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).with_wrap_lines(false).with_context_lines(0);
        handler.render_report(&mut shown, report.as_ref()).map_or_else(|_| plain(problem), |()| shown)
    }
}
