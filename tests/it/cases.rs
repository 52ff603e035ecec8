//! Reported verdict cases and public lists, through the milter socket.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::support::milter::Mail;
use crate::support::{BLOOMGATE, Site, run};

#[derive(Deserialize)]
struct Cases {
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default, rename = "source")]
    _source: IgnoredAny,
    #[serde(default, rename = "why")]
    _why: IgnoredAny,
    /// The name of the block list's file.
    file: Option<String>,
    block: Vec<String>,
    #[serde(default)]
    allow: Vec<String>,
    sender: Option<String>,
    /// By default, `From` is the sender.
    headers: Option<Vec<(String, String)>>,
    body: Option<String>,
    client: Option<String>,
    host: Option<String>,
    reverse: Option<String>,
    helo: Option<String>,
    /// `block`, `pass` or `refused`, which means that the list does not load; or `not` and one of
    /// these; or `any`.
    expect: String,
    /// `lint` must name a line.
    #[serde(default)]
    reported: bool,
}

impl Case {
    /// What the milter answers, as `expect` would call it.
    fn outcome(&self, site: &Site) -> String {
        let sender = self.sender.as_deref().unwrap_or("<a@example.org>");
        let headers = self.headers.clone().unwrap_or(vec![("From".into(), sender.into())]);
        let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let mail = Mail {
            sender,
            recipients: &["<user@rcpt.invalid>"],
            headers: &headers,
            body: self.body.as_deref().unwrap_or("text\r\n"),
            client: self.client.as_deref().unwrap_or("198.51.100.7"),
            host: self.host.as_deref().unwrap_or("mta.invalid"),
            reverse: self.reverse.as_deref(),
            helo: self.helo.as_deref().unwrap_or("mta.invalid"),
            login: None,
        };
        let daemon = site.serve(&["milter"]);
        let handled = daemon.milter().send(mail);
        match &*handled.verdict {
            "accept" if handled.edits.is_empty() => "pass".into(),
            // A limit refuses with 5.6.0, and is no hit.
            reply if reply.starts_with('5') && reply.contains(" 5.7.") => "block".into(),
            _ => format!("{handled:?}"),
        }
    }

    fn check(&self) -> Result<(), String> {
        let file = self.file.as_deref().unwrap_or("block.txt");
        let settings =
            format!("[[list]]\nsource = '{file}'\n[[list]]\nsource = 'allow.txt'\nkind = 'allow'");
        let (block, allow) = (self.block.join("\n"), self.allow.join("\n"));
        let site = Site::new(&settings, &[(file, &block), ("allow.txt", &allow)]);
        let compiled = run(
            Command::new(BLOOMGATE)
                .args(["compile", file, "-o", "index"])
                .current_dir(site.path("")),
            "",
        );
        let outcome = if compiled.status == 2 { "refused".into() } else { self.outcome(&site) };
        let is_expected = match self.expect.strip_prefix("not ") {
            Some(excluded @ ("block" | "pass" | "refused")) => outcome != excluded,
            _ => self.expect == "any" || self.expect == outcome,
        };
        if !is_expected {
            return Err(format!(
                "{}: {outcome}, not {} {}",
                self.name, self.expect, compiled.stderr
            ));
        }
        let place = Regex::new(&format!(r"{}:\d+: ", regex::escape(file))).unwrap();
        if self.reported && !place.is_match(&site.run(&["lint"]).stdout) {
            return Err(format!("{}: lint names no line", self.name));
        }
        Ok(())
    }
}

fn check_all(path: &Path) {
    let cases: Cases = toml::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    assert!(!cases.case.is_empty());
    let wrong: Vec<_> = cases.case.iter().filter_map(|case| case.check().err()).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// These sets are not part of the project, so their tests are skipped where they are absent.
fn outside(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(name);
    if !path.exists() {
        eprintln!("skipped: there is no {}", path.display());
    }
    path.exists().then_some(path)
}

#[test]
fn own_cases_get_their_verdicts() {
    check_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cases.toml"));
}

#[test]
fn reported_cases_on_senders_get_their_verdicts() {
    outside("cases.toml").inspect(|path| check_all(path));
}

#[test]
fn reported_cases_on_other_fields_get_their_verdicts() {
    outside("cases-fields.toml").inspect(|path| check_all(path));
}

#[test]
fn reported_cases_on_reading_lists_get_their_verdicts() {
    outside("cases-reading.toml").inspect(|path| check_all(path));
}

#[test]
fn public_lists_block_their_domains_and_no_others() {
    let Some(data) = outside("data") else { return };
    let lists = [
        "burner-email-providers/emails.txt",
        "disposable/domains.txt",
        "disposable-email-domains/disposable_email_blocklist.conf",
        "groundcat/domains.txt",
    ];
    let section = |(number, name): (usize, &&str)| {
        format!("[[list]]\nname = 'l{number}'\nsource = {:?}\n", data.join(name))
    };
    let settings: String = lists.iter().enumerate().map(section).collect();
    let daemon = Site::new(&settings, &[]).serve(&["milter"]);
    let mut milter = daemon.milter();
    for name in lists {
        let text = fs::read_to_string(data.join(name)).unwrap();
        let step = text.lines().count() / 100;
        for domain in text.lines().step_by(step).filter(|line| line.contains('.')) {
            let (listed, clean) = (format!("<a@{domain}>"), format!("<a@{domain}.rcpt.test>"));
            assert!(milter.send(Mail::from(&listed)).is_rejected(), "{listed}");
            let headers = &[("From", &*clean)];
            assert_eq!(milter.send(Mail { headers, ..Mail::from(&clean) }).verdict, "accept");
        }
    }
}
