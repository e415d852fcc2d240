//! Tests that every command, flag and route of a release still exists.

use super::{assert_kept, items, releases, strings};
use crate::support::{Sandbox, read_json, succeeded, text};

/// Returns the help text if `arguments` parse. Nothing is run, and aliases that the help hides are
/// accepted too.
fn help_after(sandbox: &Sandbox, command: &str, arguments: &[&str]) -> Option<String> {
    let words = Vec::from_iter(command.split_whitespace());
    let output = sandbox.nibble(&words).args(arguments).arg("--help").output().unwrap();
    output.status.success().then(|| text(&output.stdout))
}

#[test]
fn every_command_takes_the_flags_and_variables_that_it_took() {
    let sandbox = Sandbox::new();
    assert!(help_after(&sandbox, "train", &["--never-released=1"]).is_none());
    assert!(help_after(&sandbox, "never-released", &[]).is_none());
    for release in releases() {
        let mut faults = Vec::new();
        for (command, released) in read_json(release.join("commands.json")).as_object().unwrap() {
            let Some(help) = help_after(&sandbox, command, &[]) else {
                faults.push(format!("`nibble {command}` is gone"));
                continue;
            };
            let unread = strings(&released["variables"])
                .into_iter()
                .filter(|name| !help.contains(&format!("{name}=")));
            faults.extend(unread.map(|name| format!("`nibble {command}` no longer reads {name}")));

            let is_refused =
                |arguments: &[&str]| help_after(&sandbox, command, arguments).is_none();
            let mut lines = Vec::from_iter(items(&released["alone"]).iter().map(strings));
            // There are hundreds of flags, so they are tried singly only if they fail together.
            let flags = strings(&released["flags"]);
            if is_refused(&flags) {
                lines.extend(flags.iter().map(|flag| vec![*flag]));
            }
            let refused = lines.iter().filter(|line| is_refused(line));
            faults.extend(
                refused.map(|line| format!("`nibble {command}` refuses {}", line.join(" "))),
            );
        }
        assert_kept(&release, &faults);
    }
}

#[test]
fn every_route_is_still_served() {
    let routes = succeeded(Sandbox::new().nibble(&["routes"]).output().unwrap());
    for release in releases() {
        let released = read_json(release.join("routes.json"));
        let gone = items(&released).iter().filter(|route| !items(&routes).contains(route));
        assert_kept(&release, &Vec::from_iter(gone.map(|route| format!("{route} is gone"))));
    }
}
