//! Exim, OpenSMTPD and Sendmail, whose settings are searched as text.

use std::path::Path;

use super::sockets::sockets_in;
use super::{Checker, Listener, fields_until};
use crate::cli::mta::Mta;
use crate::config::Protocol;
use crate::entry::{Field, FieldSet, Stage};
use crate::text::regex;

/// Exim's default for `message_size_limit`.
const EXIM_MESSAGE_BYTES: u64 = 50 << 20;

impl Checker<'_> {
    /// Checks the text of the mail server's settings, which was read from `config`.
    pub fn text(&mut self, text: &str, config: &Path) {
        let mta = self.mta;
        let found: Vec<_> = sockets_in(text).iter().filter_map(|it| self.listener_at(it)).collect();
        let is_asked = |protocol| found.iter().any(|(ours, _)| *ours == protocol);
        let is_fitting = |(protocol, _): &&&Listener| {
            *protocol == mta.protocol() || (mta, *protocol) == (Mta::Sendmail, Protocol::Socketmap)
        };
        let Some((_, socket)) = found.iter().find(is_fitting) else {
            let finding =
                format!("{} names no {} socket of this daemon", config.display(), mta.protocol());
            return self.report.problem(finding, self.see_init());
        };
        let has_line = |pattern: &str| regex(pattern).is_match(text);
        let unused = match mta {
            Mta::Opensmtpd if !has_line(r"(?m)^listen\s.*\sfilter\s") => {
                Some("no `listen` line names a filter")
            }
            Mta::Exim
                if text.contains("ask_bloomgate:") && !has_line(r"acl\s*=\s*ask_bloomgate") =>
            {
                Some("no ACL calls ask_bloomgate")
            }
            Mta::Sendmail
                if is_asked(Protocol::Milter)
                    && !has_line(r"(?m)^O InputMailFilters=\S|^INPUT_MAIL_FILTER") =>
            {
                Some("InputMailFilters is not set")
            }
            _ => None,
        };
        match unused {
            Some(cause) => {
                self.report.problem(format!("{mta} knows {socket}, but {cause}"), self.see_init())
            }
            None => self.report.ok(format!("{mta} asks the daemon at {socket}")),
        }
        let users: &[&str] = match mta {
            Mta::Exim => &["Debian-exim", "exim"],
            Mta::Opensmtpd => &["opensmtpd", "_smtpd", "smtpd"],
            Mta::Sendmail | Mta::Postfix => &[],
        };
        users.iter().for_each(|user| self.check_access(socket, user));
        let shown = match mta {
            Mta::Exim if !text.contains("END-OF-MESSAGE") => fields_until(Stage::Envelope),
            Mta::Exim if !text.contains("$message_body") => fields_until(Stage::Headers),
            Mta::Sendmail if !is_asked(Protocol::Milter) => FieldSet::of(Field::Sender),
            _ => FieldSet::ALL,
        };
        self.check_shown(&mta.to_string(), shown, &self.see_init());
        if mta == Mta::Exim
            && let Some((finding, fix)) = exim_fault(text)
        {
            let fix = format!("{fix}; {}", self.see_init());
            self.report.problem(format!("{} {finding}", config.display()), fix);
        }
    }
}

/// The first fault in Exim's lines for bloomgate, and what to do about it.
fn exim_fault(text: &str) -> Option<(&'static str, &'static str)> {
    let has = |pattern: &str| regex(pattern).is_match(text);
    // The RCPT ACL up to its question, or all of it if the question stands in another ACL.
    let start = regex(r"(?ms)^acl_check_rcpt:$(.*?)(?:protocol_state=RCPT|^\w+:$)").captures(text);
    if !text.contains("ask_bloomgate:") {
        None
    } else if text.contains("bloomgate_removed") || !text.contains("headers_follow") {
        Some((
            "has the lines for bloomgate 0.2, which cannot keep recipients apart and show no host name or link",
            "remove them and the bloomgate_removed router",
        ))
    } else if has(r"\{HOLD\}\}\s+control = freeze") {
        Some((
            "freezes quarantined mail, which Exim may later bounce to a forged sender",
            "remove the statement with `control = freeze`, and add the router and the transport",
        ))
    } else if text.contains("END-OF-MESSAGE") && !has(r"acl_m_bg_action\}\{HOLD\}") {
        Some(("has no router for quarantined mail, which is therefore delivered", "add it"))
    } else if start.is_some_and(|start| regex(r"(?m)^accept\b").is_match(&start[1])) {
        Some((
            "accepts some recipients before it asks, and those share the fate of the others",
            "move the question to the top of acl_check_rcpt",
        ))
    } else if text.contains("$message_body") {
        exim_body_fault(text)
    } else {
        None
    }
}

/// Why Exim does not show the daemon each body as it was sent, and what to do about it.
fn exim_body_fault(text: &str) -> Option<(&'static str, &'static str)> {
    let largest = exim_size(text, "message_size_limit").unwrap_or(EXIM_MESSAGE_BYTES);
    let is_cut = !regex(r"(?m)^message_body_visible\b").is_match(text)
        || exim_size(text, "message_body_visible").is_some_and(|visible| visible < largest);
    if !text.contains("body_on_request") {
        Some((
            "has the lines for bloomgate 0.5, with which links after the first MiB pass and DKIM proves no longer mail",
            "set `message_body_visible = 500M`, and replace the lines in the ACLs",
        ))
    } else if is_cut {
        Some((
            "shows only the start of a large body, so such mail is refused if a list can block links",
            "set message_body_visible to message_size_limit or more",
        ))
    } else if !regex(r"(?m)^message_body_newlines\s*(=\s*(true|yes))?$").is_match(text) {
        Some((
            "shows the body without its line ends, which hides links and breaks DKIM",
            "set `message_body_newlines = true`",
        ))
    } else {
        None
    }
}

/// The value of an option such as `50M`, or `None` if it is unset or a macro.
fn exim_size(text: &str, option: &str) -> Option<u64> {
    let found = regex(&format!(r"(?mi)^{option}\s*=\s*(\d+)([KMG]?)$")).captures(text)?;
    let unit: u64 = match &*found[2].to_ascii_uppercase() {
        "K" => 1 << 10,
        "M" => 1 << 20,
        "G" => 1 << 30,
        _ => 1,
    };
    found[1].parse::<u64>().ok()?.checked_mul(unit)
}
