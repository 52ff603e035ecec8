//! Reading the settings of Exim, OpenSMTPD and Sendmail as text, with the files that they include.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::{Captures, Regex};

use super::Mta;
use crate::text::{lossy, regex};

/// Reads a file without its comment lines, and joins continued lines.
pub fn read_uncommented(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = lossy(&bytes);
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    Ok(lines.collect::<Vec<_>>().join("\n").replace("\\\n", ""))
}

/// Like [`read_uncommented`], but puts the text of each included file in place of its directive.
pub fn read_with_includes(mta: Mta, path: &Path) -> Result<String> {
    let (include, definition, macro_use) = match mta {
        Mta::Exim => {
            (r"^\.include(?:_if_exists)?\s+(.+)", r"^([A-Z]\w*)\s*(==?)(.*)", r"([A-Z]\w*)")
        }
        Mta::Opensmtpd => (r"^include\s+([^#]+)", r"^(\w+)\s*(=)([^#]*)", r"\$(\w+)"),
        Mta::Sendmail => (r"^s?include\(`([^']+)'", r"^define\(`(\w+)'(,)\s*`([^']*)'", r"(\w+)"),
        Mta::Postfix => return read_uncommented(path),
    };
    let mut expander = Expander {
        mta,
        include: regex(include),
        definition: regex(definition),
        macro_use: regex(macro_use),
        macros: BTreeMap::new(),
        files_read: HashSet::new(),
        text: String::new(),
    };
    expander.append_file(path)?;
    Ok(expander.text)
}

/// Joins a settings file and its included files into one text.
struct Expander {
    mta: Mta,
    /// Matches an include directive, and captures its path.
    include: Regex,
    /// Matches the definition of a macro, and captures its name, operator and value.
    definition: Regex,
    /// Matches what may be a use of a macro, and captures its name.
    macro_use: Regex,
    /// The macros defined so far. They are expanded only in the paths of included files.
    macros: BTreeMap<String, String>,
    /// Each file is read once, so files that include each other do no harm.
    files_read: HashSet<PathBuf>,
    text: String,
}

impl Expander {
    fn append_file(&mut self, path: &Path) -> Result<()> {
        if !self.files_read.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
            return Ok(());
        }
        for line in read_uncommented(path)?.lines() {
            if let Some(directive) = self.include.captures(line) {
                let included = path.with_file_name(self.expand(&directive[1]));
                // A missing file is optional, or its directive stands under an unmet `.ifdef`.
                if included.is_file() || included.try_exists().is_err() {
                    self.append_file(&included)?;
                }
            } else {
                self.define_macro(line);
                self.text.extend([line, "\n"]);
            }
        }
        Ok(())
    }

    /// Remembers the macro that the line defines, if it defines one.
    fn define_macro(&mut self, line: &str) {
        let Some(found) = self.definition.captures(line) else { return };
        let (_, [name, operator, value]) = found.extract();
        // Exim redefines only with `==`. A second `=` is a default under `.ifndef`.
        if self.mta != Mta::Exim || operator == "==" || !self.macros.contains_key(name) {
            self.macros.insert(name.into(), self.expand(value));
        }
    }

    /// Removes the quotes around a value, and replaces the macros in it.
    fn expand(&self, value: &str) -> String {
        let replace = |found: &Captures| match self.macros.get(&found[1]) {
            Some(value) => value.clone(),
            None => found[0].to_owned(),
        };
        self.macro_use.replace_all(value.trim().trim_matches('"'), replace).into_owned()
    }
}
