//! Who owns a host name, and which domains have too many users to be learned.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Objection;
use crate::address::{Key, Protected, Protection, TENANT_HOSTS, with_parents};

/// What a section of `shared.txt` says about its domains.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Neither the domain nor any subdomain is learned.
    Whole(Objection),
    /// Each subdomain belongs to one customer, and can be learned.
    TenantHost,
}

static KINDS: LazyLock<HashMap<&str, Kind>> = LazyLock::new(|| {
    let mut kind = Kind::TenantHost;
    let mut kinds = HashMap::from(TENANT_HOSTS.map(|name| (name, kind)));
    for line in include_str!("shared.txt").lines().filter(|line| !line.starts_with('#')) {
        match line {
            "[provider]" => kind = Kind::Whole(Objection::Provider),
            "[bulk mailer]" => kind = Kind::Whole(Objection::BulkMailer),
            "[mailing list]" => kind = Kind::Whole(Objection::MailingList),
            "[tenant host]" => kind = Kind::TenantHost,
            "[shared host]" => kind = Kind::Whole(Objection::SharedHost),
            "[well known]" => kind = Kind::Whole(Objection::WellKnown),
            _ => kinds.extend(line.split_ascii_whitespace().map(|name| (name, kind))),
        }
    }
    kinds
});

static PROTECTED: LazyLock<Protected> = LazyLock::new(|| Protected::new(&[]));

/// The first label of the suffixes that only governments and universities can register under.
const INSTITUTIONS: [&str; 9] = ["gov", "gouv", "gob", "govt", "go", "mil", "int", "edu", "ac"];

/// The domain that one customer has registered or rented, or the host itself if it has none.
pub fn owner(host: &str) -> &str {
    let is_tenant = |name: &&str| {
        name.split_once('.').is_some_and(|(label, parent)| {
            label != "www" && KINDS.get(parent) == Some(&Kind::TenantHost)
        })
    };
    with_parents(host).find(is_tenant).or_else(|| psl::domain_str(host)).unwrap_or(host)
}

/// Why the [`owner`] of this host is never learned, whatever the site.
pub fn objection(host: &str) -> Option<Objection> {
    let owner = owner(host);
    let listed = with_parents(host).find_map(|name| match KINDS.get(name)? {
        Kind::Whole(objection) => Some(*objection),
        Kind::TenantHost => (name == owner).then_some(Objection::SharedHost),
    });
    let (label, suffix) = owner.split_once('.').unwrap_or((owner, ""));
    let is_country = suffix.rsplit('.').next().is_some_and(|top| top.len() == 2);
    let national =
        || match KINDS.get(&*format!("{label}.*")).filter(|_| is_country || suffix == "com") {
            Some(Kind::Whole(objection)) => Some(*objection),
            _ => None,
        };
    let protected = || match PROTECTED.protection_below(owner) {
        Some(Protection::Provider) => Some(Objection::Provider),
        Some(_) => Some(Objection::SharedHost),
        None => Protected::is_major_site(host).then_some(Objection::WellKnown),
    };
    // `ac` alone is the suffix of an island.
    let is_institution =
        suffix != "ac" && suffix.split('.').next().is_some_and(|it| INSTITUTIONS.contains(&it));
    listed.or_else(national).or_else(protected).or(is_institution.then_some(Objection::Institution))
}

/// Whether a mailbox is a role such as `noreply@`, behind which a provider mails for all its users.
pub fn is_role(mailbox: &Key) -> bool {
    let local = mailbox.as_str().rfind('@').map_or("", |at| &mailbox.as_str()[..=at]);
    local.contains("noreply")
        || local.contains("no-reply")
        || Key::parse(local).is_ok_and(|key| PROTECTED.protection(&key).is_some())
}

#[cfg(test)]
mod tests {
    use super::Objection::*;
    use super::*;

    #[test]
    fn a_host_belongs_to_its_customer_or_is_shared() {
        for (host, wanted_owner, wanted) in [
            ("a.b.spam.example", "spam.example", None),
            ("www.spam.co.uk", "spam.co.uk", None),
            ("x.evil.pages.dev", "evil.pages.dev", None),
            ("evil.s3.amazonaws.com", "evil.s3.amazonaws.com", None),
            ("evil.weebly.com", "evil.weebly.com", None),
            ("evil.onmicrosoft.com", "evil.onmicrosoft.com", None),
            ("paypal.xyz", "paypal.xyz", None),
            ("www.weebly.com", "weebly.com", Some(SharedHost)),
            ("pages.dev", "pages.dev", Some(SharedHost)),
            ("intranet", "intranet", Some(SharedHost)),
            ("storage.googleapis.com", "storage.googleapis.com", Some(SharedHost)),
            ("u1.ct.sendgrid.net", "sendgrid.net", Some(BulkMailer)),
            ("yahoo.com.mx", "yahoo.com.mx", Some(Provider)),
            ("gmail.com", "gmail.com", Some(Provider)),
            ("docs.google.com", "google.com", Some(WellKnown)),
            ("www.paypal.de", "paypal.de", Some(WellKnown)),
            ("cs.some.ac.uk", "some.ac.uk", Some(Institution)),
        ] {
            assert_eq!((owner(host), objection(host)), (wanted_owner, wanted), "{host}");
        }
    }
}
