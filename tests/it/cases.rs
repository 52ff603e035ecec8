//! Reported verdict cases and public lists, through the milter socket.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::support::Site;
use crate::support::milter::Mail;

#[derive(Deserialize)]
struct Cases {
    case: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    block: Vec<String>,
    #[serde(default)]
    allow: Vec<String>,
    sender: String,
    headers: Option<Vec<(String, String)>>,
    expect: String,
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
fn every_case_gets_its_verdict() {
    let Some(path) = outside("cases.toml") else { return };
    let cases: Cases = toml::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    assert!(!cases.case.is_empty());
    let allow_list = "watch = false\n[[list]]\nsource = 'allow.txt'\nkind = 'allow'";
    let site = Site::blocking("", allow_list);
    site.write("allow.txt", "");
    let daemon = site.serve(&["milter"]);
    let mut wrong = Vec::new();
    for case in cases.case {
        site.write("block.txt", case.block.join("\n"));
        site.write("allow.txt", case.allow.join("\n"));
        let reload = site.run(&["reload"]);
        let from = || vec![("From".into(), case.sender.clone())];
        let headers = case.headers.clone().unwrap_or_else(from);
        let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let handled = daemon.milter().send(Mail { headers: &headers, ..Mail::from(&case.sender) });
        let expected = if case.expect == "block" { "550 " } else { "accept" };
        if reload.status != 0 || !handled.verdict.starts_with(expected) {
            wrong.push(format!("{}: {} {}", case.name, handled.verdict, reload.stderr));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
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
