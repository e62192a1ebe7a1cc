#!/bin/bash
# on_lavapipe.sh [--expect-complaint] COMMAND...: runs a command on lavapipe alone, and fails if the
# validation layers print anything (with the flag: unless they do).
# on_lavapipe.sh --missing PACKAGE: skips for want of a package, or fails where CI=true.
set -euo pipefail

missing() {
  echo "This check needs Debian's $1, or its equivalent."
  if [[ ${CI:-} == true ]]; then exit 1; fi
  exit 77
}

expected=silent
case $1 in
  --missing) missing "$2" ;;
  --expect-complaint) expected=complained && shift ;;
esac
drivers=$(compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json') || missing mesa-vulkan-drivers
[[ -f /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json ]] ||
  missing vulkan-validationlayers

export VK_DRIVER_FILES=${drivers//$'\n'/:}
export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
here=$(dirname "$0")
export VK_LAYER_SETTINGS_PATH=$here/vk_layer_settings.txt
export LSAN_OPTIONS="${LSAN_OPTIONS:-} suppressions='$here/leaks.supp'"
export TSAN_OPTIONS="${TSAN_OPTIONS:-} suppressions='$here/races.supp'"
export NODEVICE_SELECT=1 # Mesa's device chooser would look for a display

log=$(mktemp)
trap 'rm -f "$log"' EXIT
"$@" 2>&1 | tee "$log"
found=silent
if grep -qE 'Validation (Error|Warning|Performance Warning)' "$log"; then found=complained; fi
if [[ $found != "$expected" ]]; then
  echo "The validation layers: expected $expected, found $found."
  exit 1
fi
