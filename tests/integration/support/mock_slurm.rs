//! Slurm's three programs as scripts that note what they are asked, and run nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{Sandbox, wait_for};

const PROFILES: &str = "profiles:
  - {name: small, partition: main, account: team, time_limit_minutes: 90, max_jobs: 1}
  - {name: pair, nodes: 2}
  - {name: gpus, gpus: 4, gpu_memory_gib: 80, cpus: 8, options: [--qos=high]}
";

/// A file named after a program holds its complaint. `sbatch` with `lost` takes the job and then complains.
const PROGRAM: &str = r#"#!/bin/sh
here=$(dirname "$0") name=$(basename "$0")
echo "$*" >>"$here/$name.calls"
[ -e "$here/$name.fails" ] && { cat "$here/$name.fails" >&2; exit 1; }
case $name in
  squeue) cat "$here/jobs" ;;
  sbatch)
    cat >"$here/script"
    id=$(wc -l <"$here/sbatch.calls")
    echo "$id|PENDING|$(echo "$*" | sed 's/.*--job-name=//; s/ .*//')|Resources" >>"$here/jobs"
    [ -e "$here/lost" ] && { echo 'Socket timed out on send/recv operation' >&2; exit 1; }
    echo "$id" ;;
esac
"#;

pub struct MockSlurm(PathBuf);

impl MockSlurm {
    /// For the server that the sandbox starts next.
    pub fn new(sandbox: &mut Sandbox) -> MockSlurm {
        sandbox.write("server/slurm.yaml", PROFILES);
        for name in ["sbatch", "squeue", "scancel"] {
            fs::set_permissions(
                sandbox.write(&format!("slurm/{name}"), PROGRAM),
                PermissionsExt::from_mode(0o755),
            )
            .unwrap();
        }
        sandbox.write("slurm/jobs", "");
        sandbox
            .variables
            .push(("PATH", format!("{}:/usr/bin:/bin", sandbox.path("slurm").display())));
        MockSlurm(sandbox.path("slurm"))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    /// `None` removes the file.
    pub fn set(&self, name: &str, content: Option<&str>) {
        let path = self.0.join(name);
        let write = |content| nibble::io::files::replace(&path, |draft| fs::write(draft, content));
        content.map_or_else(|| fs::remove_file(&path), write).unwrap();
    }

    /// Of the jobs that are pending.
    pub fn set_state(&self, state: &str) {
        self.set("jobs", Some(&self.read("jobs").replace("PENDING", state)));
    }

    pub fn submissions(&self) -> usize {
        self.read("sbatch.calls").lines().count()
    }

    /// Its arguments, once it is listed.
    pub fn wait_for_submission(&self, number: usize) -> String {
        wait_for("a submission", || {
            self.read("jobs")
                .lines()
                .any(|job| job.starts_with(&format!("{number}|")))
                .then_some(())
        });
        self.read("sbatch.calls").lines().nth(number - 1).unwrap().to_owned()
    }
}
