//! Whether npx or uv itself may run, where the store cannot serve a command.

use super::restrictions::min_release_age_seconds;
use crate::proposals::Proposals;
use crate::refusal::{Refusal, RefusalCode};
use crate::settings::Settings;

/// It fetches whatever is newest, so one unknown flag would otherwise get a command past its pin and `min_release_age`.
pub fn check(settings: &Settings, proposals: &Proposals, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    let Some(launcher) = &proposals.real_launcher else { return Ok(()) };
    settings.ceilings.check_real_launcher(&launcher.reason)?;
    let (reason, has_age) = (&launcher.reason, min_release_age_seconds(settings, &proposals.subject).is_some());
    let passed_over = match &launcher.pinned_package {
        _ if has_age => Some("`min_release_age`".to_owned()),
        Some(package) => Some(format!("the pin of {package}")),
        None => None,
    };
    if let Some(passed_over) = passed_over
        && settings.last(|layer| layer.real_launcher) != Some(true)
    {
        return Err(Refusal::new(
            RefusalCode::RealLauncher,
            format!("the store cannot serve {reason}, and the real launcher would pass over {passed_over}"),
            format!("change the command; or, to let it run, {}", settings.advice().turn_on("real_launcher")),
        ));
    }
    let age = if has_age { ", and `min_release_age` does not apply" } else { "" };
    warnings.push(format!(
        "the store cannot serve {reason}, so the real launcher runs in the sandbox\n  \
         the server can reach the registry and change its own code, gets nothing from the catalog, and is not pinned{age}"
    ));
    Ok(())
}
