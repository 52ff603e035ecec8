//! Evaluating the condition of an `if` or `ifplugin` line as a standard SpamAssassin 4 does.

use std::ops::Not;

use crate::list::words::strip_prefix_any_case;

/// Longer conditions are not evaluated, which bounds the parser's recursion.
const MAX_BYTES: usize = 400;
const LOWEST_VERSION: f64 = 4.0;
const HIGHEST_VERSION: f64 = 4.999999;
/// The plug-ins that the `.pre` files of SpamAssassin 4 load.
const PLUGINS: &str = "AskDNS AutoLearnThreshold Bayes BodyEval Check DKIM DMARC DNSEval FreeMail \
    HTMLEval HTTPSMismatch HashBL HeaderEval ImageInfo MIMEEval MIMEHeader Pyzor Razor2 RelayEval \
    ReplaceTags SPF SpamCop URIDNSBL URIDetail URIEval VBounce WLBLEval WelcomeListSubject";
/// The `feature_` functions in its `Conf.pm`.
const FEATURES: &str = "bayes_auto_learn_on_error bayes_stopwords blocklist_welcomelist \
    bug6558_free capture_rules compile_regexp dns_block_rule dns_local_ports_permit_avoid \
    dns_query_restriction edns geodb get_host header_address_parser header_first_last \
    header_match_many local_tests_only meta_rules_matching originating_ip_headers \
    registryboundaries subjprefix uri_host_listed welcomelist_blocklist yesno_takes_args";

/// The value of a condition. In this order, "and" is the minimum and "or" the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    False,
    /// The value depends on the installation, or the condition cannot be read.
    Unknown,
    True,
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        if self == Self::Unknown { self } else { (self == Self::False).into() }
    }
}

/// Evaluates what follows the `if` of a line.
pub fn evaluate(text: &str) -> Truth {
    // `ifplugin NAME` has no brackets.
    let plugin = strip_prefix_any_case(text, "plugin").filter(|name| !name.contains('('));
    if let Some(name) = plugin {
        return is_loaded(name.trim_ascii());
    }
    if text.len() > MAX_BYTES {
        return Truth::Unknown;
    }
    let mut parser = Parser { rest: text };
    let value = parser.or();
    value.filter(|_| parser.rest.trim_ascii().is_empty()).unwrap_or(Truth::Unknown)
}

fn is_loaded(plugin: &str) -> Truth {
    true_if_among(PLUGINS, plugin.strip_prefix("Mail::SpamAssassin::Plugin::"))
}

fn true_if_among(names: &str, name: Option<&str>) -> Truth {
    if names.split(' ').any(|known| Some(known) == name) { Truth::True } else { Truth::Unknown }
}

/// A recursive descent parser. Its methods return `None` for syntax that it does not know.
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Option<Truth> {
        let mut value = self.and()?;
        while self.eat("||") {
            value = value.max(self.and()?);
        }
        Some(value)
    }

    fn and(&mut self) -> Option<Truth> {
        let mut value = self.comparison()?;
        while self.eat("&&") {
            value = value.min(self.comparison()?);
        }
        Some(value)
    }

    /// Reads `version >= 4.000000`, or else an operand.
    fn comparison(&mut self) -> Option<Truth> {
        let Some(variable) = ["version", "perl_version"].into_iter().find(|name| self.eat(name))
        else {
            return self.operand();
        };
        let operator =
            [">=", "<=", "==", "!=", ">", "<"].into_iter().find(|sign| self.eat(sign))?;
        let number: f64 = self.word().parse().ok()?;
        let holds = |version: f64| match operator {
            ">=" => version >= number,
            "<=" => version <= number,
            "==" => version == number,
            "!=" => version != number,
            ">" => version > number,
            _ => version < number,
        };
        let nearest = number.clamp(LOWEST_VERSION, HIGHEST_VERSION);
        Some(match [LOWEST_VERSION, nearest, HIGHEST_VERSION].map(holds) {
            [true, true, true] if variable == "version" => Truth::True,
            [false, false, false] if variable == "version" => Truth::False,
            _ => Truth::Unknown,
        })
    }

    fn operand(&mut self) -> Option<Truth> {
        if self.eat("!") {
            return self.operand().map(Truth::not);
        }
        if self.eat("(") {
            return self.or().filter(|_| self.eat(")"));
        }
        match self.word() {
            "plugin" => self.argument().map(is_loaded),
            "can" | "has" => {
                let feature = self.argument()?.strip_prefix("Mail::SpamAssassin::Conf::feature_");
                Some(true_if_among(FEATURES, feature))
            }
            "local_tests_only" => Some(Truth::Unknown),
            word => word.parse::<u32>().ok().map(|number| (number != 0).into()),
        }
    }

    /// Reads `(NAME)`.
    fn argument(&mut self) -> Option<&'a str> {
        self.eat("(").then(|| self.word()).filter(|_| self.eat(")"))
    }

    /// Reads a name or a number.
    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_ascii_start();
        self.rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_:.".contains(c));
        &text[..text.len() - self.rest.len()]
    }

    /// Consumes `token` and returns true, if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_ascii_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}
