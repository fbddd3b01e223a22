- name: Learn the package manager and the architecture
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", pkg_mgr, platform, service_mgr]

- name: Ask the agent, if there is one
  ansible.builtin.command: lbctl status -o json
  register: asked
  changed_when: false
  failed_when: false
  check_mode: false

- name: Look for the routed_lb role
  ansible.builtin.script: files/role-standing
  register: looked
  changed_when: false
  check_mode: false

- name: Note what runs
  ansible.builtin.set_fact:
    before: "{{ asked.stdout | default('{}', true) | from_json }}"
    role: "{{ looked.stdout_lines | select('match', '^[{ }]') | join | from_json }}"

- name: Note what must not be lost
  ansible.builtin.set_fact:
    had_vips: "{{ role.vips + before.vips | default([]) | selectattr('advertised') | map(attribute='address') | list }}"
    had_sessions: >-
      {{ role.sessions | dict2items | selectattr('value.bgpState', 'eq', 'Established') | map(attribute='key') | list
         + before.neighbors | default([]) | selectattr('state', 'eq', 'established') | map(attribute='name') | list }}

- name: Leave the role alone unless told otherwise
  ansible.builtin.fail:
    msg: The routed_lb role runs here ({{ role.units | join(', ') }}). Add -e routedlb_take_over=true to replace it.
  when: role.units | length > 0 and not routedlb_take_over | default(false) | bool
