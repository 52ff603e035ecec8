use super::LIST;
use crate::support::{Site, run};

#[test]
fn a_misspelt_setting_is_an_error_that_names_it() {
    for (settings, name) in [
        ("dry_rum = true", "dry_rum"),
        ("[exempt]\nnetwork = []", "network"),
        ("[[list]]\nsauce = 'a'", "sauce"),
    ] {
        Site::blocking(LIST, settings)
            .run(&["check", "a@example.com"])
            .fails(&[name, "bloomgate.toml"]);
    }
    let site = Site::blocking(LIST, "");
    run(site.command(&["check", "a@example.com"]).env("BLOOMGATE_WACH", "false"), "")
        .fails(&["BLOOMGATE_* variable", "wach"]);
}

#[test]
fn a_wrong_value_is_told_with_its_place_and_the_choices() {
    let with_second = |lines: &str| {
        let list = "[[list]]\nsource = 'a.txt'\n";
        Site::new(&format!("{list}{list}{lines}"), &[("a.txt", LIST)])
            .run(&["check", "spam.example"])
    };
    with_second("action = 'block'").fails(&["[[list]] number 2 action: ", "`reject`"]);
    with_second("dry_run = true").fails(&["move `dry_run` above the first [section]"]);
    assert_eq!(with_second("kind = 'Allow'").status, 0);
    Site::new("[list]\nsource = 'a'", &[]).run(&["status"]).fails(&["[[list]]"]);
}

#[test]
fn variables_override_the_file() {
    let site = Site::blocking(LIST, "[exempt]\nnetworks = ['198.51.100.0/24']");
    let mut check = site.command(&["check", "spammer@example.com", "--client", "192.0.2.1"]);
    assert_eq!(run(&mut check, "").status, 1);
    assert_eq!(
        run(check.env("BLOOMGATE_EXEMPT__NETWORKS", "10.0.0.0/8,192.0.2.0/24"), "").status,
        0
    );
}

#[test]
fn a_list_for_some_recipients_cannot_hold_or_drop_the_mail_of_all() {
    let settings = "[[list]]\nsource = 'ann.txt'\nrecipients = ['ann@example.org']";
    let site = Site::new(settings, &[("ann.txt", "a.example REJECT\nb.example DISCARD\n")]);
    site.run(&["check", "a@b.example"]).fails(&["list ann", "asks for discard"]);
}
