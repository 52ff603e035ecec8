//! A verdict with its reasons, in words.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::Suggestion;
use super::trace::{Reason, Role, Step};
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
    /// The entries that would turn the verdict round, the likeliest first.
    pub suggestions: Vec<Suggestion>,
}

impl Explanation {
    /// The verdict and its cause, in one line.
    pub fn headline(&self) -> String {
        let line = match (self.decision.verdict(), self.decision.findings.first()) {
            (Verdict::Block(hit), _) => {
                format!("block ({}): {} matches {}", hit.action, hit.address, hit.citation)
            }
            (Verdict::Unknown(cause), _) => format!("unknown, so mail is deferred: {cause}"),
            (Verdict::Pass, Some(Finding { hit, outcome })) => {
                format!("pass: {} is listed, but {}", hit.address, because(outcome))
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
                Step::Address { .. } => lines.extend([String::new(), step.to_string()]),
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

impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Address { received, canonical, origin, is_unwrapped } => {
                let inside = if *is_unwrapped { ", inside its SRS wrapper" } else { "" };
                write!(f, "{origin}{inside}: {received}")?;
                if received.trim_matches(['<', '>']) != canonical && received != canonical {
                    write!(f, ", read as {canonical}")?;
                }
                Ok(())
            }
            Self::Key { key, fingerprint } => write!(f, "{fingerprint}  {key}"),
            Self::Patterns { texts } => write!(f, "{:16}  {}", "patterns", texts.join(", ")),
            Self::FalseHit { list } => {
                write!(f, "  false hit in the filter of list {list}; its table has no such entry")
            }
            Self::Match { citation, role: Role::Block } => write!(f, "  blocked by {citation}"),
            Self::Match { citation, role: Role::Allow } => write!(f, "  allowed by {citation}"),
            Self::Match { citation, role: Role::Stop } => {
                write!(f, "  {citation} ends the search in its list")
            }
            Self::SetAside { citation, reason } => {
                write!(f, "  {citation} does not count: it {reason}")
            }
            Self::ReadFailed { list, cause } => {
                write!(f, "  list {list} could not be read: {cause}")
            }
            Self::OtherRecipients { list } => write!(f, "list {list} is for other recipients"),
        }
    }
}

/// Completes "the entry ...".
impl Display for Reason {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::EnvelopeOnly => f.write_str("has an access-table action, which covers the envelope only unless its list sets `headers`"),
            Self::HeaderNotChecked => f.write_str("is not checked in that header; see `headers` in the settings"),
            Self::Protected => f.write_str("is in an untrusted list, which may not block a public suffix, a major provider or a domain in `protect`"),
            Self::DomainAlone => f.write_str("covers that domain alone; without its @ it would cover subdomains too"),
            Self::SubdomainsAlone => f.write_str("covers subdomains alone; without its leading dot it would cover the domain too"),
            Self::OtherConditions => f.write_str("has conditions that this mail does not meet"),
            Self::EarlierRegex { line } => write!(f, "comes after the regex in line {line}, and the first match wins"),
        }
    }
}
