//! Docker's `daemon.json`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{RUNTIME, Steps, read_or_empty};
use crate::files::{self, Lifetime};
use crate::json::object;

pub const FILE: &str = "/etc/docker/daemon.json";

/// What the file is to become. It is worked out before anything is changed.
pub struct Change<'a> {
    file: &'a Path,
    what: String,
    new: Option<Value>,
}

impl<'a> Change<'a> {
    /// With no `hook`, the runtime is taken out.
    pub fn plan(file: &'a Path, hook: Option<&Path>) -> Result<Self> {
        let text = read_or_empty(file)?;
        let text = text.trim_start_matches('\u{feff}');
        let old = if text.trim().is_empty() { json!({}) } else { files::parse_object(text, file)? };
        let mut new = old.clone();
        let what = if let Some(hook) = hook {
            let entry = object(&mut new, "runtimes").and_then(|runtimes| object(runtimes, RUNTIME));
            entry.with_context(|| file.display().to_string())?["path"] = json!(hook);
            format!("set runtimes.{RUNTIME}.path to {} in", hook.display())
        } else {
            ensure!(
                old["default-runtime"] != RUNTIME,
                "{} makes {RUNTIME} the default runtime, and Docker would not start without it\n  remove `default-runtime` first",
                file.display()
            );
            let runtimes = new.get_mut("runtimes").and_then(Value::as_object_mut);
            if runtimes.is_some_and(|runtimes| runtimes.shift_remove(RUNTIME).is_some() && runtimes.is_empty()) {
                new.as_object_mut().map(|settings| settings.shift_remove("runtimes"));
            }
            format!("remove runtimes.{RUNTIME} from")
        };
        Ok(Self { file, what, new: if new == old { None } else { Some(new) } })
    }

    pub fn apply(self, steps: &Steps) -> Result<()> {
        let shown = self.file.display();
        let Some(new) = self.new else {
            println!("{shown} needs no change");
            return Ok(());
        };
        let text = serde_json::to_string_pretty(&new)? + "\n";
        steps.take(&format!("{} {shown}", self.what), || {
            files::replace(self.file, text.as_bytes(), Lifetime::Lasting)
        })?;
        if !steps.is_dry_run {
            println!("to make Docker see it: sudo systemctl reload docker");
        }
        Ok(())
    }
}
