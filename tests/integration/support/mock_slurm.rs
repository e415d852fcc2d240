//! Mocks `sbatch`, `squeue` and `scancel` with scripts that record their arguments and run no job.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{Sandbox, wait_for};

const PROFILES: &str = "profiles:
  - {name: small, partition: main, account: team, time_limit_minutes: 90, max_jobs: 1}
  - {name: pair, nodes: 2}
  - {name: gpus, gpus: 4, gpu_memory_gib: 80, cpus: 8, options: [--qos=high]}
";

/// This script plays all three commands. If `NAME.fails` exists, that command prints it and fails.
/// If `lost` exists, `sbatch` accepts the job and then reports a timeout. With `--clusters`, a job goes
/// to the last cluster named, which lists it in the file `jobs-CLUSTER`.
const PROGRAM: &str = r#"#!/bin/sh
here=$(dirname "$0") name=$(basename "$0")
echo "$*" >>"$here/$name.calls"
[ -e "$here/$name.fails" ] && { cat "$here/$name.fails" >&2; exit 1; }
clusters=$(echo " $*" | sed -nE 's/.* (--clusters=|-M )([^ ]*).*/\2/p' | tr , ' ')
chosen=${clusters##* }
case $name in
  squeue)
    case "$*" in *--noheader*) header=: ;; *) header=echo ;; esac
    for cluster in ${clusters:-""}; do
      [ -z "$cluster" ] || $header "CLUSTER: $cluster"
      $header 'JOBID|STATE|NAME|REASON'
      cat "$here/jobs${cluster:+-$cluster}"
    done ;;
  sbatch)
    cat >"$here/script"
    id=$(wc -l <"$here/sbatch.calls")
    echo "$id|PENDING|$(echo "$*" | sed 's/.*--job-name=//; s/ .*//')|Resources" >>"$here/jobs${chosen:+-$chosen}"
    [ -e "$here/lost" ] && { echo 'Socket timed out on send/recv operation' >&2; exit 1; }
    echo "$id${chosen:+;$chosen}" ;;
esac
"#;

pub struct MockSlurm(PathBuf);

impl MockSlurm {
    /// Installs the mocks for the next server that the sandbox starts.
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

    /// Writes one of the mock's control files, or removes it if `content` is `None`.
    pub fn set(&self, name: &str, content: Option<&str>) {
        let path = self.0.join(name);
        let write = |content| nibble::io::files::replace(&path, |draft| fs::write(draft, content));
        content.map_or_else(|| fs::remove_file(&path), write).unwrap();
    }

    /// Sets the state of every pending job.
    pub fn set_state(&self, state: &str) {
        self.set("jobs", Some(&self.read("jobs").replace("PENDING", state)));
    }

    pub fn submissions(&self) -> usize {
        self.read("sbatch.calls").lines().count()
    }

    /// Waits until submission `number` is listed, and returns its `sbatch` arguments.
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
