- name: Copy the file
  ansible.builtin.copy:
    src: "{{ lb_file }}"
    dest: "{{ incoming }}"
    group: routedlb
    mode: "0640"
  register: copied
  changed_when: false
  diff: false

- name: Validate the file, as the user who will read it
  ansible.builtin.command:
    argv: [runuser, -u, routedlb, --, lbctl, validate, "{{ incoming }}", "--node={{ config }}"]
  changed_when: false

- name: Compare it with the host's
  ansible.builtin.stat:
    path: "{{ in_force }}"
  register: present

- name: Note whether it differs
  ansible.builtin.set_fact:
    differs: "{{ present.stat.checksum | default('') != copied.checksum or before.config.edited | default(false) or before.config.last_good | default(false) }}"

# An agent keeps its node, and whether it has neighbours, until it restarts. One with nothing to lose may as well.
- name: Choose between applying and restarting
  ansible.builtin.set_fact:
    can_apply: >-
      {{ before.ready | default(false) and (before.fleet is not defined or before.node == config | string)
         and (not differs or (had_vips + had_sessions) | length > 0) }}

- name: Keep what is in force, which the file on disk need not be
  ansible.builtin.shell: umask 077; lbctl config > {{ earlier }}
  changed_when: false
  when: before.ready | default(false)

- name: Ask what the file would change
  ansible.builtin.command:
    argv: [lbctl, diff, -o, json, "{{ incoming }}"]
  register: forecast
  changed_when: false
  when: can_apply and differs

- name: Note what the file removes
  ansible.builtin.set_fact:
    removed: >-
      {{ (forecast.stdout | default('{}') | from_json).changes | default([]) | select('match', '- (VIP|neighbor) ')
         | map('regex_replace', '^- [^ ]+ ', '') | intersect(had_vips + had_sessions)
         if can_apply or not routedlb_allow_removal | default(false) | bool else had_vips + had_sessions }}

- name: Keep the VIPs and sessions unless told otherwise
  ansible.builtin.fail:
    msg: The file removes {{ removed | join(', ') }}. Add -e routedlb_allow_removal=true if that is meant.
  when: removed | length > 0 and not routedlb_allow_removal | default(false) | bool

- name: Open the ports, if firewalld runs
  ansible.builtin.shell: >-
    ! systemctl -q is-active firewalld ||
    lbctl firewall --open -o json {{ incoming }} --node={{ config | quote }} --zone={{ routedlb_firewall_zone | default('') | quote }}
  register: opened
  changed_when: (opened.stdout | default('{}', true) | from_json).changed | default(false)
