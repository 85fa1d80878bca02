//! The variables that an install script gets, such as `PUPPETEER_SKIP_DOWNLOAD`.

use super::Registry;

const NAMES: [&str; 4] = ["SKIP", "DOWNLOAD", "INSTALL", "PREBUIL"];
/// No such value can be a credential.
const VALUES: [&str; 9] = ["0", "1", "true", "false", "yes", "no", "on", "off", "skip"];

impl Registry {
    /// Keeps the variable for install scripts, if it is one that turns a download off.
    pub fn offer_to_install_scripts(&mut self, name: &str, value: &str) {
        let upper_case = name.to_uppercase();
        let is_installers = ["NPM_", "UV_", "PIP_", "BUN_", "BULKHEAD_"].iter().any(|own| upper_case.starts_with(own));
        let is_switch =
            NAMES.iter().any(|word| upper_case.contains(word)) && VALUES.contains(&value.to_lowercase().as_str());
        // With a browser of its own, Puppeteer downloads none.
        let names_program = upper_case.ends_with("_EXECUTABLE_PATH") && std::path::Path::new(value).is_file();
        if !is_installers && (is_switch || names_program) {
            self.switches.insert(name.to_owned(), value.to_owned());
        }
    }
}
