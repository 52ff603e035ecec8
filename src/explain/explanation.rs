//! A verdict with its reasons, in words.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::cause::Cause;
use super::question::MailTitle;
use super::recorded::PastHit;
use super::suggestion::Suggestion;
use crate::action::Action;
use crate::engine::Step;
use crate::mail::Enclosure;
use crate::verdict::{Decision, Finding, Verdict, one_line};

/// A verdict with its reasons. It names files and entries, so it is for administrators only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    /// The verdict, as [`Verdict::name`] gives it.
    pub verdict: String,
    /// The reasons for the verdict, the deciding one first.
    pub causes: Vec<Cause>,
    pub recipient: Option<String>,
    /// The client's address and HELO name, if the mail was judged with them.
    pub client: Option<std::net::IpAddr>,
    pub helo: Option<String>,
    /// Whether a saved message was judged, which can also be learned.
    pub is_message: bool,
    /// The message and the mails in it. Empty unless it encloses some.
    pub mails: Vec<MailTitle>,
    /// The position in `mails` of the mail that was judged.
    pub mail: Option<usize>,
    /// The stored hit whose mail was judged again.
    pub past: Option<PastHit>,
    #[serde(flatten)]
    pub decision: Decision,
    pub steps: Vec<Step>,
    /// Why real mail may fare otherwise, in whole sentences.
    pub notes: Vec<String>,
    /// The message came without its body, which links or a signature need.
    #[serde(default)]
    pub needs_body: bool,
    /// The block would yield to a valid signature, and none could be checked.
    #[serde(default)]
    pub depends_on_dkim: bool,
    /// The entries that would turn the verdict round, the likeliest first.
    pub suggestions: Vec<Suggestion>,
}

impl Explanation {
    /// The verdict and its cause, in one line.
    pub fn headline(&self) -> String {
        let verdict = match self.decision.verdict() {
            Verdict::Block(hit) if hit.action == Action::Tag => "tagged and delivered".into(),
            Verdict::Block(hit) => format!("block ({})", hit.action),
            Verdict::Unknown(_) => "unknown, so mail is deferred".into(),
            Verdict::Pass => "pass".into(),
        };
        let cause = self.causes.first().map_or("no entry blocks it", |cause| &cause.text);
        let unless = if self.depends_on_dkim { ", unless DKIM proves the sender" } else { "" };
        one_line(&format!("{verdict}{unless}: {cause}")).into_owned()
    }

    /// What `explain` prints: the headline, what to do, and then how the verdict came about.
    pub fn text(&self, shows_fingerprints: bool) -> String {
        let finding = |Finding { hit, outcome }: &Finding| {
            format!("{} by {}: {outcome}", hit.action, hit.citation)
        };
        let paragraphs = [
            self.cause_lines(),
            self.subject_lines(),
            self.suggestions.iter().map(Suggestion::to_string).collect(),
            self.notes.clone(),
            self.trace_lines(shows_fingerprints),
            self.decision.findings.iter().map(finding).collect(),
        ];
        let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
        let text =
            |lines: &Vec<String>| lines.iter().map(|it| one_line(it).into_owned() + "\n").collect();
        paragraphs.map(text).collect::<Vec<String>>().join("\n")
    }

    fn cause_lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        for (position, Cause { text, next_step, fixes, .. }) in self.causes.iter().enumerate() {
            lines.extend((position > 0).then(|| format!("also: {text}")));
            lines.extend(next_step.iter().map(|step| format!("  next step: {step}")));
            lines.extend(fixes.iter().map(|fix| format!("    {fix}")));
        }
        lines
    }

    /// Which mail was judged, and for whom.
    fn subject_lines(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.recipient.as_ref().map(|to| format!("for recipient {to}")));
        if let Some(PastHit { at, reference, headline, is_from_message }) = &self.past {
            lines.push(format!(
                "This is the mail with ref {reference}, judged by the present lists."
            ));
            lines.push(format!("Then, at {at}: {headline}"));
            let other = "To judge the message that quotes this ref, add --mail 0";
            lines.extend(is_from_message.then(|| other.into()));
        }
        for (position, title) in self.mails.iter().enumerate() {
            lines.push(match Some(position) == self.mail {
                true => format!("Judged: {title}"),
                false => format!("Not judged: {title}; for that, add --mail {position}"),
            });
        }
        lines
    }

    /// Each fact, the keys that were tried for it, and the entries that were found.
    fn trace_lines(&self, shows_fingerprints: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for step in &self.steps {
            match step {
                Step::Fact { .. } => lines.push(step.to_string()),
                _ if shows_fingerprints => lines.push(format!("  {step}")),
                Step::Key { key, .. } => lines.push(format!("  tried {key}")),
                Step::Patterns { texts } => {
                    lines.push(format!("  tried patterns on {}", texts.join(", ")));
                }
                Step::FalseHit { .. } => {}
                _ => lines.push(format!("  {step}")),
            }
        }
        lines
    }
}

impl Display for MailTitle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self.enclosure {
            None => "the outer message",
            Some(Enclosure::Attached | Enclosure::Unreadable) => "the attached mail",
            Some(Enclosure::Quoted) => "the quoted mail",
            Some(Enclosure::Reported) => "the reported mail",
            Some(Enclosure::Returned) => "the returned mail",
        })?;
        if !self.from.is_empty() {
            write!(f, " from {}", self.from)?;
        }
        if self.subject.is_empty() { Ok(()) } else { write!(f, ", {:?}", self.subject) }
    }
}
