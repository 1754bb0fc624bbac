"""Takes one safety rule at a time out of the product, and sees that the simulation notices.

Some mutants take tens of thousands of seeds to catch, so mutant_seeds.json remembers a seed for
each, which is tried first. A change to the simulator or the product can make that seed miss. Then
the seeds are searched from 0, and `make test-sim ARGS=--record` remembers the new ones.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXIT_BROKEN = 3
MOST_SEEDS = 300_000
SEEDS = Path(__file__).with_name("mutant_seeds.json")

GUARD, SERIES, CORE = "client-lib/src/guard/", "client-lib/src/series/", "server/core/"
RENAME, MULTIPART = GUARD + "by_rename.c", GUARD + "by_multipart.c"

# The rule, its file, the text that enforces it, and what takes the place of that.
MUTANTS = [
    (
        "a client allows for drift",
        "client-lib/src/session/state_machine.c",
        "machine->ttl_ms / DRIFT_DIVISOR + ROUNDING_MS",
        "0",
    ),
    (
        "validity counts from the sending of a renewal",
        "client-lib/src/session/state_machine.c",
        "machine->valid_until_ms = machine->renewal_ms +",
        "int64_t clock_now_ms(void); machine->valid_until_ms = clock_now_ms() +",
    ),
    (
        "a revoked lease passes on only after its last renewal",
        CORE + "lease.c",
        "lease->session->expiry.due_ms, on_lapse",
        "core->now_ms, on_lapse",
    ),
    (
        "a grant is recorded",
        CORE + "lease.c",
        "save_row(core, lease, row_says_all ? call : NULL);",
        "",
    ),
    (
        "a standby waits out the leader lease",
        "server/ledger/zookeeper/leader_timing.c",
        "watch->since_ms + leader_lease_wait_ms(watch->length_ms)",
        "watch->since_ms + watch->length_ms / 2",
    ),
    (
        "a deposed server stops answering",
        "server/ledger/zookeeper/leader_timing.c",
        "return now_ms < lease->until_ms;",
        "return true;",
    ),
    (
        "a draft does not switch during a write into it",
        CORE + "draft.c",
        " || find_write(core, draft);",
        ";",
    ),
    (
        "a copy is proved before its commit",
        GUARD + "upload.c",
        "return status ? status : upload_prove(guard, items);",
        "return status;",
    ),
    (
        "a read is compared with the seal",
        GUARD + "download.c",
        "verdict_of_seal(&item->file, &found);",
        "",
    ),
    (
        "a reader looks in each repair's folder",
        GUARD + "download.c",
        "records_nth_place(guard, item, n)",
        "n ? NULL : records_nth_place(guard, item, n)",
    ),
    (
        "the fence deletes superseded files",
        RENAME,
        "guard_on_keys(guard, store_delete, &earlier.staged)",
        "STATUS_OK",
    ),
    (
        "the fence deletes earlier trash folders",
        RENAME,
        "guard_on_keys(guard, store_delete, &earlier.trash)",
        "STATUS_OK",
    ),
    (
        "a writer deletes its own trash before it finishes",
        RENAME,
        "guard_on_keys(guard, store_delete, &trash)",
        "STATUS_OK",
    ),
    (
        "an install makes a pruned folder again",
        RENAME,
        "guard_on_keys(guard, store_make_folders, &remedies.parents)",
        "STATUS_OK",
    ),
    (
        "a trash folder is asked for only once",
        RENAME,
        "status || store_resends(guard->store) == resends",
        "true",
    ),
    (
        "a staging folder stays while a commit needs it",
        CORE + "file_requests.c",
        " && !files_need_staging(core, token)",
        "",
    ),
    (
        "a pin defers a drop",
        CORE + "series.c",
        "version->pins > 0 || version->pointed",
        "version->pointed",
    ),
    (
        "the version that the pointer names is kept",
        CORE + "series.c",
        "version->pins > 0 || version->pointed",
        "version->pins > 0",
    ),
    (
        "a drop removes the manifest first",
        SERIES + "drop.c",
        "remove_own(guard, arena_join(&guard->arena, guard->key, name), version->id, 0)",
        "STATUS_OK",
    ),
]

# The same, for promise 8 and for retention.
MUTANTS += [
    (
        "a manifest that is not on record is a difference",
        GUARD + "compare.c",
        "result->difference = version_difference(guard, result->record, versions->at[i]);",
        ";",
    ),
    (
        "a pointer that the record cannot explain is one",
        GUARD + "compare.c",
        "result->difference = pointer_difference(guard, result->record, &result->catalog);",
        ";",
    ),
    (
        "so are other tags",
        GUARD + "compare.c",
        'result->difference = "its tags are not those on record";',
        ";",
    ),
    (
        "a pointer that is late is none",
        GUARD + "compare.c",
        "version->pointed || version->number == record->current",
        "version->number == record->current",
    ),
    (
        "tags that are late are none",
        GUARD + "compare.c",
        "status || result->difference || result->tags_are_known ||",
        "status || result->difference ||",
    ),
    (
        "the record is read again after storage",
        GUARD + "compare.c",
        "status || !result->difference || (stamp && !result->record) ||",
        "true ||",
    ),
    ("a difference must outlast the store's lag", GUARD + "compare.c", "? 0 : LAG_MS", "? 0 : 0"),
    (
        "a manifest without files is none",
        GUARD + "compare.c",
        "(stored->shows || (has_other",
        "(true || (has_other",
    ),
    (
        "a quick check reads the pointer",
        GUARD + "compare.c",
        "check->matches &= pointer_matches(check->guard, check->record, &item->file);",
        ";",
    ),
    (
        "a quick check lists the manifests",
        GUARD + "compare.c",
        "compare_listing(&check, &result->catalog);",
        "",
    ),
    (
        "writers compare manifests",
        GUARD + "compare.c",
        "i <= listed->count && i <= scope.highest",
        "false",
    ),
    (
        "a plain write compares its series",
        GUARD + "owner.c",
        "status || is_meant ? status : compare_refuse(guard, &comparison)",
        "status",
    ),
    (
        "a change to a series compares it",
        SERIES + "series.c",
        "status = compare_refuse(guard, comparison);",
        ";",
    ),
    (
        "a read that fails its seal asks storage",
        GUARD + "download.c",
        "status = inventory_check_record(guard, &pending);",
        ";",
    ),
    (
        "a get takes seals from the manifests",
        GUARD + "get.c",
        "status = inventory_apply_manifests(guard, reason, depth, &inventory);",
        ";",
    ),
    (
        "a manifest without files goes before its number is used",
        SERIES + "draft.c",
        "status = remove_leftover(guard, &comparison);",
        ";",
    ),
    (
        "a switch looks for the version's files",
        SERIES + "switch.c",
        "status = download_check_sizes(guard, files, limit_ms);",
        ";",
    ),
    (
        "retention goes by the order of publication",
        CORE + "retention.c",
        "return order ? order : order_of_numbers(",
        "return order_of_numbers(",
    ),
    (
        "that order survives a step of the date",
        CORE + "draft.c",
        ": publication_time(core, series)",
        ": core->wall_ms",
    ),
    ("retention keeps a tagged version", CORE + "retention.c", " || version->n_tags > 0 ||", " ||"),
    ("retention keeps the best", CORE + "retention.c", "candidates[i].is_kept = true;", ";"),
    (
        "retention counts only what is on storage",
        SERIES + "drop.c",
        "status = find_damaged(guard, *series, &rules);",
        ";",
    ),
    (
        "a drop spares a tagged version",
        CORE + "retention.c",
        "if (version->tags.count > 0)",
        "if (false)",
    ),
    (
        "dropping all removes the pointer first",
        SERIES + "drop.c",
        "if (!status && has_pointer)",
        "if (false)",
    ),
    (
        "a full store can still be emptied",
        GUARD + "commit.c",
        "status == STATUS_IO && only_removes",
        "false",
    ),
    (
        "no plain write enters a version's folder",
        CORE + "commit.c",
        "change->state != WIRE__FILE_STATE__ABSENT)\n",
        "false)\n",
    ),
    ("or changes the pointer", CORE + "commit.c", "commit->terms->spares_pointer &&", "false &&"),
    (
        "the next number is above every version",
        CORE + "draft.c",
        "highest = version_number(version);",
        "highest = series->current;",
    ),
    (
        "an adoption drops what storage has lost",
        CORE + "adopt.c",
        ": version->state == WIRE__VERSION_STATE__PUBLISHED;",
        ": false;",
    ),
    (
        "an adoption takes storage's current version",
        CORE + "adopt.c",
        "lost_current || series->current != request->current",
        "series->current < 0",
    ),
    (
        "an adoption takes storage's tags",
        SERIES + "adopt.c",
        "if (!adoption->found.tags_are_known)",
        "if (false)",
    ),
    (
        "an adoption repairs nothing that was finished",
        RENAME,
        "bool has_staged = false, has_trash = false;",
        "bool has_staged = true, has_trash = false;",
    ),
    (
        "a pin is refused where the record is behind",
        SERIES + "fetch.c",
        "status = compare_refuse(guard, &found.comparison);",
        ";",
    ),
    (
        "a draft's series is compared again before its switch",
        SERIES + "switch.c",
        "(struct compare_scope){.pointer = true, .listing = true}",
        "(struct compare_scope){0}",
    ),
    (
        "retention needs a whole current version",
        SERIES + "gc.c",
        "check_current(guard, series, drop_has_rules(options))",
        "STATUS_OK",
    ),
    (
        "a fetch does not overrule a SHA-256",
        SERIES + "resolve.c",
        "status = check_sha256(guard, scope, found);",
        ";",
    ),
    ("nor does a get", GUARD + "inventory.c", "if (!status && is_vouched_for)", "if (false)"),
    ("nor does adopt --if-needed", SERIES + "adopt.c", "if (!status && has_sha256)", "if (false)"),
    (
        "which leaves a record that storage lacks alone",
        SERIES + "adopt.c",
        "if (status || !record || record->current < 0)",
        "if (true)",
    ),
    (
        "and another server's series",
        SERIES + "adopt.c",
        "status = owner_check_identity(guard, guard->key);",
        ";",
    ),
    (
        "an adoption spares a pinned version",
        CORE + "adopt.c",
        "if (adoption->call->again)",
        "if (false)",
    ),
    (
        "a restore trusts no pointer that was being replaced",
        CORE + "startup.c",
        "series_reset_after_restore(core);",
        "",
    ),
    ("each chunk is verified", GUARD + "chunks.c", "if (crc == sealed)", "if (true)"),
    (
        "a recalled reader saves its file",
        GUARD + "recall.c",
        "watch->save(watch->context, &wait, &watch->reason) == STATUS_OK",
        "true",
    ),
    (
        "a writer recalls a reader",
        CORE + "recall.c",
        "core->recallable_count == 0)\n        return wait_ms",
        "true) return wait_ms",
    ),
    (
        "a stream is proved",
        GUARD + "writer.c",
        "if (item->file.verdict == STORE_WHOLE)",
        "if (true)",
    ),
    (
        "a stream's commit needs its staging token",
        CORE + "commit.c",
        "if (!change->staging_token)",
        "if (true)",
    ),
    (
        "a copy is compared with its source's seal",
        GUARD + "relay.c",
        "if (!status && seal_matches(&item->file.seal, &source->seal))",
        "if (!status)",
    ),
    (
        "a move removes only what it has copied",
        GUARD + "copy.c",
        "if (!status && copy->moves)\n        status = remove_source(copy);",
        "if (copy->moves && copy->removal.items.count) status = remove_source(copy);",
    ),
    (
        "an update skips only a whole file",
        GUARD + "update.c",
        "item->was_skipped = item->file.verdict == STORE_WHOLE;",
        "item->was_skipped = true;",
    ),
    (
        "a write on S3 finishes earlier uploads, and does not abort them",
        MULTIPART,
        "return find_open(guard, &writes, found);",
        "return STATUS_OK;",
    ),
    (
        "nor does it just leave them",
        MULTIPART,
        "return find_open(guard, &writes, found);",
        "if (!found->count) ((struct change *)change)->unfinished.items.count = 0; return 0;",
    ),
    (
        "a repair aborts no upload",
        MULTIPART,
        "change->is_repair ? guard_check(guard) : abort_unless_installed",
        "abort_unless_installed",
    ),
    (
        "a reader on S3 finishes an upload",
        MULTIPART,
        "items_drop_whole(&hidden);",
        "hidden.count = 0;",
    ),
    (
        "a stream's upload is begun under its lease",
        GUARD + "writer.c",
        "status = lease_path(writer);",
        ";",
    ),
    (
        "an upload is noted before its parts are sent",
        MULTIPART,
        "status = note_write(guard, note, &some);",
        ";",
    ),
    (
        "an upload's parts are proved",
        GUARD + "upload.c",
        "status = prove(guard, &pending, &failed);",
        "if (!guard->strategy->stages_in_uploads) status = prove(guard, &pending, &failed);",
    ),
    (
        "only its mark shows that an upload was completed",
        MULTIPART,
        "status = inspect(guard, &spent, judge_write);",
        "for (size_t i = 0; i < spent.count; i++) verdict_whole(&spent.at[i]->file);",
    ),
    (
        "gc spares the uploads of an unfinished commit",
        SERIES + "gc.c",
        "delete_abandoned(guard, &abandoned)",
        "delete_abandoned(guard, guard->strategy == &by_rename ? &abandoned : &inventory.staging)",
    ),
    (
        "gc aborts abandoned uploads",
        MULTIPART,
        "status = abort_unless_installed(guard, &notes.uploads);",
        ";",
    ),
    (
        "a removal on S3 expires",
        MULTIPART,
        "objects, count, expires_ms,",
        "objects, count, NEVER_EXPIRES,",
    ),
    (
        "it is dated only under a valid lease",
        MULTIPART,
        "expiry_ms;\n    enum status status = guard_check_leases(guard);",
        "expiry_ms;\n    enum status status = STATUS_OK;",
    ),
    (
        "and before that lease is checked",
        MULTIPART,
        "expiry_ms;\n    enum status status = guard_check_leases(guard);",
        "expiry_ms, began_ms = clock_now_ms(); enum status status = guard_check_leases(guard);"
        # Any change to the store is a place where the simulator may pause a client.
        'store_remove_objects(guard->store, &(struct store_object){"/x"}, 1, 0, &guard->error);'
        "expires_ms += clock_now_ms() - began_ms;",
    ),
    (
        "the next writer waits a dead remover out",
        MULTIPART,
        "status || removals.count == 0 ? status",
        "true ? status",
    ),
    (
        "a remover waits out its own unanswered request",
        MULTIPART,
        "store_resends(guard->store) == resends",
        "true",
    ),
    (
        "a removal is seen to have worked",
        MULTIPART,
        "status = inspect(guard, pending, judge_removal);",
        "pending->count = 0;",
    ),
]


def catch(options, number, known_seed):
    """Returns a seed that breaks a promise or an assertion, or None. Prints which."""
    rule, file, text, replacement = MUTANTS[number]
    source = Path(file).read_text()
    if source.count(text) != 1:
        print(f"STALE     {rule}: {file} must hold exactly one {text!r}")
        return None
    mutant = options.out / f"{number}.c"
    mutant.write_text(source.replace(text, replacement))
    program = mutant.with_suffix("")
    build = [*shlex.split(options.compile), "-w", mutant, *shlex.split(options.link), "-o", program]
    subprocess.run(build, check=True)

    for first, count in (known_seed, 1), (0, MOST_SEEDS):
        command = [program, "--first", str(first), "--count", str(count)]
        run = subprocess.run(command, capture_output=True, text=True)
        if run.returncode != 0:
            break
    if failed := re.search(r"Assertion `.*' failed", run.stderr):
        how = f"ends in: {failed[0]}"
    elif run.returncode == EXIT_BROKEN:
        how = re.search(r'breaks "[^"]*"', run.stdout)[0]
    else:
        print(f"NOT CAUGHT  {rule}: {run.stdout}{run.stderr}")
        return None
    seed = int(re.search(r"--replay (\d+)", run.stdout)[1])
    print(f"without '{rule}', seed {seed} {how}", flush=True)
    return seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--compile", required=True, help="the compiler and its flags")
    parser.add_argument("--link", required=True, help="all that the simulator is made of")
    parser.add_argument("--record", action="store_true", help=f"rewrite {SEEDS.name}")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rules = [rule for rule, *_ in MUTANTS]
    known = json.loads(SEEDS.read_text())
    with ThreadPoolExecutor(options.jobs) as pool:
        seeds = pool.map(lambda n: catch(options, n, known.get(rules[n], 0)), range(len(rules)))
        caught = {rule: seed for rule, seed in zip(rules, seeds) if seed is not None}
    if options.record:
        SEEDS.write_text(json.dumps(caught, indent=2) + "\n")
    elif searched := sum(seed != known.get(rule) for rule, seed in caught.items()):
        print(f"{searched} needed a search; `make test-sim ARGS=--record` saves that next time")
    print(f"mutants: {len(caught)} passed, {len(rules) - len(caught)} failed")
    return len(caught) != len(rules)


sys.exit(main())
