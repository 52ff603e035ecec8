//! A verdict with its reasons, in words.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::suggestion::Suggestion;
use crate::engine::Step;
use crate::verdict::{Decision, Finding, Outcome, Verdict, one_line};

/// It names files and entries, so it is for administrators only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// [`Verdict::name`]
    pub verdict: String,
    pub recipient: Option<String>,
    #[serde(flatten)]
    pub decision: Decision,
    pub steps: Vec<Step>,
    /// Why real mail may fare otherwise, in whole sentences.
    pub notes: Vec<String>,
    /// The message came without its body, which links or a signature need.
    #[serde(default)]
    pub needs_body: bool,
    /// The entries that would turn the verdict round, the likeliest first.
    pub suggestions: Vec<Suggestion>,
}

impl Explanation {
    /// The verdict and its cause, in one line.
    pub fn headline(&self) -> String {
        let line = match (self.decision.verdict(), self.decision.findings.first()) {
            (Verdict::Block(hit), _) => {
                let part =
                    hit.matched.as_ref().map(|part| format!(", at {part:?}")).unwrap_or_default();
                format!("block ({}): {} matches {}{part}", hit.action, hit.fact(), hit.citation)
            }
            (Verdict::Unknown(cause), _) => format!("unknown, so mail is deferred: {cause}"),
            (Verdict::Pass, Some(Finding { hit, outcome })) => {
                format!("pass: {} is listed, but {}", hit.fact(), because(outcome))
            }
            (Verdict::Pass, None) => "pass: no entry blocks it".into(),
        };
        one_line(&line).into_owned()
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        lines.extend(self.recipient.as_ref().map(|recipient| format!("for recipient {recipient}")));
        for step in &self.steps {
            match step {
                Step::Fact { .. } => lines.extend([String::new(), step.to_string()]),
                _ => lines.push(format!("  {step}")),
            }
        }
        let mut paragraph = |more: Vec<String>| {
            lines.extend(more.first().map(|_| String::new()).into_iter().chain(more))
        };
        let finding = |Finding { hit, outcome }: &Finding| {
            format!("{} by {}: {outcome}", hit.action, hit.citation)
        };
        paragraph(self.decision.findings.iter().map(finding).collect());
        paragraph(self.notes.clone());
        paragraph(self.suggestions.iter().map(Suggestion::to_string).collect());
        lines
    }
}

fn because(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Stopped(_) => format!("the {outcome}"),
        _ => outcome.to_string(),
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.lines().iter().try_for_each(|line| writeln!(f, "{}", one_line(line)))
    }
}
