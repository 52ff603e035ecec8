//! The findings of `doctor`, and the checks that it shares with the admin page.

mod checks;

use std::fmt;

use serde::Serialize;

use crate::verdict::one_line;

pub use checks::{SHORTEST_OWN_PREFIX, check_daemon, check_lists};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Probably meant, yet it lets some listed senders through.
    Note,
    Problem,
}

#[derive(PartialEq, Serialize)]
struct Finding {
    level: Level,
    finding: String,
    fix: Option<String>,
    /// The name of the list that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
}

impl Report {
    pub fn ok(&mut self, finding: impl Into<String>) {
        self.push(Finding { level: Level::Ok, finding: finding.into(), fix: None, list: None });
    }

    pub fn note(&mut self, finding: impl Into<String>) {
        self.push(Finding { level: Level::Note, finding: finding.into(), fix: None, list: None });
    }

    pub fn problem(&mut self, finding: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Problem, finding, fix);
    }

    pub fn add(&mut self, level: Level, finding: impl Into<String>, fix: impl Into<String>) {
        self.push(Finding { level, finding: finding.into(), fix: Some(fix.into()), list: None });
    }

    /// Runs checks whose findings are all about one list.
    fn about_list(&mut self, name: &str, check: impl FnOnce(&mut Self)) {
        let start = self.findings.len();
        check(self);
        self.findings[start..].iter_mut().for_each(|finding| finding.list = Some(name.into()));
    }

    fn push(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn problems(&self) -> usize {
        self.findings.iter().filter(|finding| finding.level == Level::Problem).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Finding { level, finding, fix, .. } in &self.findings {
            let label = match level {
                Level::Ok => "ok",
                Level::Note => "note",
                Level::Problem => "PROBLEM",
            };
            writeln!(f, "{label:9}{}", one_line(finding))?;
            fix.iter().try_for_each(|fix| writeln!(f, "{:9}fix: {}", "", one_line(fix)))?;
        }
        match self.problems() {
            0 => writeln!(f, "\nNo problem found."),
            1 => writeln!(f, "\n1 problem found."),
            count => writeln!(f, "\n{count} problems found."),
        }
    }
}
