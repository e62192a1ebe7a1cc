"""`lamina info`, the help and the version."""

import json
import re

from support import ROOT, CommandTest


class InfoTest(CommandTest):
    def info(self, *arguments, status=0, **environment):
        result = self.lamina("info", "--json", *arguments, status=status, environment=environment)
        return json.loads(result.stdout)

    def plugin(self, name, **environment):
        plugins = self.info("--chain", "host", **environment)["plugins"]
        return next(plugin for plugin in plugins if plugin["name"] == name)

    def test_plugins_have_their_options_and_devices(self):
        self.assertIn("mode", [option["key"] for option in self.plugin("arena")["options"]])
        hip = self.plugin("hip")
        self.assert_has(hip, kind="driver", available=True)
        self.assertEqual([device["total_bytes"] for device in hip["devices"]], [192 << 30] * 2)

    def test_an_unavailable_driver_says_why(self):
        missing = {"LAMINA_HIP_LIBRARY": str(self.folder / "libnothing.so")}
        hip = self.plugin("hip", **missing)
        self.assertFalse(hip["available"])
        self.assertIn("libnothing.so", hip["error"])
        text = self.lamina("info", "--chain", "host", environment=missing).stdout
        self.assertRegex(text, r"unavailable: .*libnothing\.so")

    def test_a_library_that_is_no_plugin_is_listed_with_the_cause(self):
        self.write("not a library", "lamina-junk.so")
        junk = self.plugin("junk", LAMINA_PLUGIN_PATH=str(self.folder))
        self.assertEqual(junk["kind"], "broken")
        self.assertIn("lamina-junk.so", junk["error"])
        text = self.lamina("info", environment={"LAMINA_PLUGIN_PATH": str(self.folder)}).stdout
        self.assertIn(junk["error"], text)

    def test_a_chain_has_its_heaps_capabilities_and_fallbacks(self):
        chain = self.info("--chain", "host+mempool+limit")["chain"]
        self.assertEqual([link["name"] for link in chain["links"]], ["host", "mempool", "limit"])
        self.assertIn("DEVICE_LOCAL", chain["heaps"][0]["memory_type"].upper())
        self.assertIn("lamina.budget", chain["capabilities"])
        self.assertNotIn("lamina.pools", chain["capabilities"])
        (fallback,) = chain["links"][1]["fallbacks"]
        self.assertIn(fallback, self.lamina("info", "--chain", "host+mempool").stdout)

    def test_every_capability_of_the_header_is_listed_for_a_chain_that_has_it(self):
        header = ROOT / "driver_api/include/lamina/lamina.h"
        known = re.findall(r'#define LAMINA_CAPABILITY_\w+ "(.+)"', header.read_text())
        listed = set()
        for spec in ("hip+limit+spill+debug", "hip+arena:mode=pages,hold=true"):
            listed.update(self.info("--chain", spec)["chain"]["capabilities"])
        self.assertEqual(set(known) - listed, set())

    def test_a_heap_has_its_limits(self):
        heap = self.info("--chain", "host")["chain"]["heaps"][0]
        self.assert_has(heap, min_alignment_bytes=256, blocking_free=True, slow=False)

    def test_a_bad_default_chain_fails_but_still_lists_the_plugins(self):
        found = self.info(status=2, LAMINA_CHAIN="nosuch")
        self.assertIn("nosuch", found["chain"]["error"])
        self.assertIn("arena", [plugin["name"] for plugin in found["plugins"]])

    def test_the_chain_comes_from_the_options_or_the_environment(self):
        self.assertEqual(self.info(LAMINA_CHAIN="host+limit")["chain"]["spec"], "host+limit")
        found = self.info("--device_allocator=caching", "--device_allocator=debug")
        self.assertEqual(found["chain"]["spec"], "hip+caching+debug")

    def test_a_bad_chain_is_refused(self):
        self.assert_refused("nosuch", "info", "--chain", "nosuch")
        self.assert_refused("nosuch", "info", "--device_allocator=nosuch")

    def test_help_and_version(self):
        self.assertEqual(self.lamina("--version").stdout, f"lamina {self.info()['version']}\n")
        self.assertIn("Exit status", self.lamina("--help").stdout)
        self.assertIn("--min-capacity", self.lamina("replay", "--help").stdout)
        self.assert_refused("replay")
        self.assert_refused("rewind", "rewind")
