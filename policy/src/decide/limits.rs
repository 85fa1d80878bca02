//! How much memory, CPU time, tasks and disk space a server gets.

use bulkhead_settings::quantities::{Disk, Memory, Tasks};

use crate::ceilings::capped;
use crate::grants::Limits;
use crate::proposals::{PresetProposal, Proposals};
use crate::refusal::Refusal;
use crate::settings::Settings;

pub fn grant(settings: &Settings, proposals: &Proposals, presets: &[&PresetProposal]) -> Result<Limits, Refusal> {
    let (mut memory, mut pids) = (settings.last(|layer| layer.memory), settings.last(|layer| layer.pids));
    let (mut cpus, disk) = (settings.last(|layer| layer.cpus), settings.last(|layer| layer.disk));
    if let Some(run) = &proposals.image {
        // An entry that is not trusted may only ask for less than the default.
        let is_trusted = settings.trust.is_trusted();
        memory = memory.or(run.memory.filter(|memory| is_trusted || *memory <= Memory::DEFAULT));
        pids = pids.or(run.pids.filter(|pids| is_trusted || *pids <= Tasks::DEFAULT));
        cpus = cpus.or(run.cpus);
    }
    let usual_memory = presets.iter().find_map(|it| it.preset.memory).unwrap_or(Memory::DEFAULT);
    let usual_pids = presets.iter().find_map(|it| it.preset.pids).unwrap_or(Tasks::DEFAULT);
    let ceilings = &settings.ceilings;
    Ok(Limits {
        memory: capped("memory", memory, ceilings.memory, Some(usual_memory))?.unwrap_or(usual_memory),
        pids: capped("pids", pids, ceilings.pids, Some(usual_pids))?.unwrap_or(usual_pids),
        cpus: capped("cpus", cpus, ceilings.cpus, None)?,
        disk: capped("disk", disk, ceilings.disk, Some(Disk::DEFAULT))?.unwrap_or(Disk::DEFAULT),
        disk_is_default: disk.or(ceilings.disk).is_none(),
        required: memory.or(ceilings.memory).is_some()
            || pids.or(ceilings.pids).is_some()
            || cpus.or(ceilings.cpus).is_some(),
    })
}
